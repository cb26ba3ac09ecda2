"""Imports run down the layers, never up and never in a cycle."""

import ast
import pkgutil
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import lungkit

PACKAGE = Path(lungkit.__file__).parent
METHODS = ["denoising", "tumors", "lungs", "tissues", "ribs", "nodules"]
SHARED = "shared"  # the layer of every module that LAYERS does not name
LAYERS = [
    ["data"],
    ["metrics", "rendering"],
    [SHARED],
    ["cohorts"],
    METHODS,
    ["running"],
    ["teaching"],
    ["classroom"],
    ["cli"],
    ["", "__main__"],
]
LAYER_INDEXES = {name: index for index, names in enumerate(LAYERS) for name in names}
MODULES = {
    ".".join(["lungkit", *path.relative_to(PACKAGE).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for path in PACKAGE.rglob("*.py")
}


def get_layer_index(module):
    return LAYER_INDEXES.get([*module.split("."), ""][1], LAYER_INDEXES[SHARED])


def find_imports(source, package):
    """Return the lungkit modules that `source` imports by a statement or names in a string."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            members = [f"{base}.{alias.name}" for alias in node.names]
            names |= {member if member in MODULES else base for member in members}
        elif isinstance(node, ast.Constant) and str(node.value).startswith("lungkit."):
            names.add(node.value.partition(":")[0])
    return names & MODULES.keys()


def read_imports(module):
    path = MODULES[module]
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    files = [file for file in (path, path.with_suffix(".pyi")) if file.exists()]
    source = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return find_imports(source, package) - {module}


@pytest.mark.parametrize(
    "source",
    [
        "import lungkit.cli",
        "from lungkit import cli",
        "from lungkit.cli import main",
        "from .. import cli",
        "def run():\n    from ..cli import main",
        "import_module('lungkit.cli')",
        "resolve_name('lungkit.cli:main')",
    ],
)
def test_every_form_of_import_is_found(source):
    assert find_imports(source, "lungkit.data") == {"lungkit.cli"}


def test_no_module_imports_a_higher_layer():
    upward = [
        (module, imported)
        for module in MODULES
        for imported in read_imports(module)
        if get_layer_index(imported) > get_layer_index(module)
    ]
    assert upward == []


def test_imports_have_no_cycle():
    graph = {module: read_imports(module) for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)  # or CycleError


def test_every_module_is_checked():
    installed = {module.name for module in pkgutil.iter_modules([str(PACKAGE)], "lungkit.")}
    assert installed <= MODULES.keys()
