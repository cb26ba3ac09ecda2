"""An explorer reads the notebook's current globals, so a lesson must not rebind any of them."""

import ast
import dis
from collections import defaultdict
from pathlib import Path
from types import CodeType

import nbformat
import pytest

LESSON_PATHS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def find_names(code, *operations):
    """Return the names that `code` or its nested functions use in one of `operations`."""
    names = {each.argval for each in dis.get_instructions(code) if each.opname in operations}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= find_names(constant, *operations)
    return names


def is_explorer(statement):
    calls = (node.func for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(getattr(function, "id", None) in ("explore", "Explorer") for function in calls)


def find_rebound_globals(cell_sources):
    """Return {name: indexes of the cells that bind it} for the rebound globals of explorers.

    A name is rebound if two cells bind it, or one cell both before and after the explorer.
    """
    bindings = defaultdict(list)  # name: the (cell index, line) of each statement that binds it
    reads = defaultdict(set)  # name: the globals that its functions read when they are called
    references = defaultdict(set)  # name: the names that its value is built from
    imports, explorers = set(), []
    for cell_index, source in cell_sources.items():
        for statement in ast.parse(source).body:
            position = cell_index, statement.lineno
            code = compile(ast.Module([statement], []), "<cell>", "exec")
            operations = ("STORE_NAME", "DELETE_NAME")
            names = {op.argval for op in dis.get_instructions(code) if op.opname in operations}
            if isinstance(statement, ast.Import | ast.ImportFrom):
                names -= imports
                imports |= names
            # A comprehension runs at once; only a function or a lambda reads its globals later.
            deferred = {
                node.id
                for function in ast.walk(statement)
                if isinstance(function, ast.FunctionDef | ast.Lambda)
                for node in ast.walk(function)
                if isinstance(node, ast.Name)
            } & find_names(code, "LOAD_GLOBAL")
            loaded = find_names(code, "LOAD_NAME", "LOAD_GLOBAL")
            for name in names:
                bindings[name].append(position)
                reads[name] |= deferred
                references[name] |= loaded
            if is_explorer(statement):
                explorers.append((position, deferred, loaded))

    rebound = {}
    for position, deferred, loaded in explorers:
        # A value may hold a function, as a dict of methods or an instance of a class does.
        read_names, reached, pending = set(deferred), set(), list(loaded)
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                read_names |= reads[name]
                pending += references[name]
        for name in read_names:
            if len({(each[0], each > position) for each in bindings[name]}) > 1:
                rebound[name] = sorted({cell_index for cell_index, _ in bindings[name]})
    return rebound


@pytest.mark.parametrize("path", LESSON_PATHS, ids=lambda path: f"lesson{path.name[:2]}")
def test_lesson_rebinds_no_global_of_an_explorer(path):
    cells = enumerate(nbformat.read(path, as_version=4).cells)
    sources = {index: cell.source for index, cell in cells if cell.cell_type == "code"}
    rebound = find_rebound_globals(sources)
    assert not rebound, f"Rename these globals, which several cells bind: {rebound}"


@pytest.mark.parametrize(
    "definition",
    [
        "@explore()\ndef view(): return scale",
        "def get(): return scale\n@explore()\ndef view(): return get()",
        "methods = {'a': lambda: scale}\n@explore(f=choice(methods))\ndef view(f): return f()",
        "class Net:\n def forward(self): return scale\nnet = Net()\nExplorer(lambda: net(), {})",
    ],
)
@pytest.mark.parametrize("rebinding", ["scale = 2", "for scale in (1, 2): pass", "del scale"])
def test_rebinding_is_found(definition, rebinding):
    assert find_rebound_globals({0: "scale = 1", 1: definition, 2: rebinding}) == {"scale": [0, 2]}


def test_parameters_comprehensions_and_unread_globals_are_not_reported():
    cells = [
        "scale, other = 1, 1\nvalues = [other * n for n in range(3)]",
        "@explore()\ndef view(other): return other * scale * values",
        "other = [scale for scale in range(3)]",
    ]
    assert find_rebound_globals(dict(enumerate(cells))) == {}
