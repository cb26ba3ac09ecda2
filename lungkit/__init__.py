"""A hands-on course in medical image analysis. For teaching, not diagnosis."""

from typing import Any

import lazy_loader

from lungkit import hooks

# The names are in __init__.pyi. Each is imported on first use, so that a lesson waits only for the
# libraries it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _show_report(report: Any) -> None:
    from lungkit.teaching.report_view import show_report

    show_report(report)


def _read_rib_pair(case: Any) -> Any:
    from lungkit.ribs.pairs import read_pair

    return read_pair(case)


hooks.show_report, hooks.read_rib_pair = _show_report, _read_rib_pair
