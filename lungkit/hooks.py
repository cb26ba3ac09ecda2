"""Functions of higher layers that `cohorts` calls without importing those layers.

`lungkit/__init__.py` assigns them, so they are set before any other module runs.
"""

from collections.abc import Callable
from typing import Any

#: Displays a Report in a notebook.
show_report: Callable[[Any], None]
#: Reads a Case's aligned `soft_tissue` image and its `lungs` mask.
read_rib_pair: Callable[[Any], Any]
