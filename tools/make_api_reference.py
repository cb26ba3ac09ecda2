"""Write docs/api.md from the docstrings: python tools/make_api_reference.py"""

import ast
import inspect
import textwrap
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

OUTPUT_PATH = Path(__file__).resolve().parents[1] / "docs" / "api.md"

#: The names that users need, by module. The lessons explain the methods' steps.
PUBLIC_NAMES = {
    "lungkit": (
        "read_scan read_volume read_mask load_sample Scan remove_impulses segment_tumor "
        "segment_lungs cluster_tissues suppress_ribs detect_nodules load_cohort evaluate "
        "cross_validate"
    ),
    "lungkit.data": (
        "Volume Case ScanError SeveralScans ModelError sample_path sample_mask_path as_image "
        "resize resize_mask align_mask write_nifti load_results load_model"
    ),
    "lungkit.cohorts": "Cohort patient_folds bundled_cohorts",
    "lungkit.cohorts.report": "Report",
    "lungkit.metrics": "dice jaccard sensitivity specificity precision hd95 mse psnr ssim",
    "lungkit.denoising": "add_impulses mean_filter median_filter",
    "lungkit.tumors": "central_click measure_tumor",
    "lungkit.tissues": "Tissues",
    "lungkit.nodules": "Nodule",
    "lungkit.optimizers": "pso tlbo",
    "lungkit.teaching": (
        "explore slider choice toggle click corrective_clicks play show "
        "Picture Curtain Chart Progress"
    ),
}
CLASSES_WITH_MEMBERS = {"Volume", "Case", "Cohort", "Report"}
INTRODUCTION = """# API reference

An image is a 2-D float32 array in [0, 1], in (row, col) order, with dense tissue bright. Methods
also take a `Scan` or an integer or color array of any size, never change their input, and answer
at its size. A `Scan` also tells a method its pixel spacing. Bad input raises `ValueError`.

| Argument | Meaning in every method |
|---|---|
| `method` | The name of a variant. An unknown name raises an error that lists the choices. |
| `model` | The path of a file from `lungkit train`; by default the shipped model. |
| `rng` | What `numpy.random.default_rng` takes. The same seed gives the same result. |

`help(name)`, or `name?` in a notebook, gives the details; `name??` shows the source. The steps of
each method are on its own page, and `Exercise`, `Assignment` and `Part` are in
[Teaching](teaching.md).
"""


def build_reference() -> str:
    """Return the text of the page."""
    sections = [INTRODUCTION]
    for module_name, names in PUBLIC_NAMES.items():
        rows = []
        for name in names.split():
            item = getattr(import_module(module_name), name)
            rows.append(format_row(name, item))
            if name in CLASSES_WITH_MEMBERS:
                rows += [format_row(f"{name}.{key}", value) for key, value in list_members(item)]
        header = [f"## {module_name}", "", "| Name | Description |", "|---|---|"]
        sections.append("\n".join([*header, *rows, ""]))
    return "\n".join(sections)


def list_members(cls: type) -> list[tuple[str, Any]]:
    """Return the public methods and properties that `cls` defines."""
    return [
        (name, member)
        for name, member in vars(cls).items()
        if not name.startswith("_")
        and (inspect.isfunction(member) or isinstance(member, property | cached_property))
    ]


def format_row(name: str, item: Any) -> str:
    summary = " ".join((inspect.getdoc(item) or "").split("\n\n")[0].split())
    parameters = format_parameters(item) if inspect.isfunction(item) else ""
    return f"| `{name}{parameters}` | {summary.replace('|', '&#124;')} |"


def format_parameters(function: Any) -> str:
    """Return the parameters as the source spells them, without annotations and `self`."""
    definition: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    for node in ast.walk(definition.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(definition.args).removeprefix('self').removeprefix(', ')})"


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), encoding="utf-8", newline="\n")
