"""The statements that are selected for an answer give it the behavior that it had at its check."""

from contextlib import suppress

import pytest

from lungkit.classroom.notebook_code import (
    collect_bound_names,
    find_answer_code,
    find_answer_versions,
    parse_cells,
)

SETUP = "import math, os.path\nSIZE = 2 * 4\nTABLE = []"
# Each of these raises an exception if it is executed.
DEMONSTRATIONS = [
    "slow = demonstration(SIZE, math.pi)",
    "@explore(a=choice(TABLE))\ndef look(a): return f()",
    "check(f)\nassess(f)\nshow(TABLE)\nreport = lk.evaluate(f, cohort)",
    "for step in range(SIZE): math.sqrt(slow)",
    "!pip install nothing\n%matplotlib inline",
]


def call_answer(cells):
    """Run the code of the last definition of `f`, and return the result of `f()`."""
    program, namespace = parse_cells(cells), {}
    definition = [statement for statement in program if "f" in statement.bound][-1]
    exec("\n".join(each.source for each in find_answer_code(program, definition, "f")), namespace)
    return namespace["f"]()


@pytest.mark.parametrize(
    "cells",
    [
        ["def f(): return math.floor(SIZE / 2) + helper()", "def helper(): return 1"],
        ["def f(): return 0", "if True:\n    def f(): return len(TABLE) + SIZE"],
        ["for i in range(3): TABLE.append(i)", "f = lambda: len(TABLE)"],
        ["TABLE += [1]\nTABLE[0] = 5\ndef f(first=TABLE): return first"],
        ["def fill(t): t.append(2)\n_ = fill(TABLE)\ndef f(): return TABLE"],
        [
            "def grow():\n    global SIZE\n    SIZE += 1",
            "def go(): grow()\ngo()\ndef f(): return SIZE",
        ],
        ["a = 1; b = a; a = 2", "class K:\n    c = b\ndef f(): return [K.c + a for _ in 'x']"],
        [
            "from math import *",
            "try:\n    import os as o\nfinally: pass\ndef f(): return pi, o.sep",
        ],
        ["from functools import cache\n@cache\ndef f(): return f.extra\nf.extra = SIZE"],
    ],
)
def test_selected_statements_match_run_all_and_skip_demonstrations(cells):
    exec("\n".join([SETUP, *cells]), namespace := {})
    assert call_answer([SETUP, *cells, *DEMONSTRATIONS]) == namespace["f"]()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["N = 35\ndef f(): return N\nassess(f)", "N = 3"], 35),
        (["N = 35\ndef f(): return N\ncheck(f)\nN = 3"], 35),
        (["N = 35\ndef f(): return N\ncheck(f)", "for N in (2, 3): check(f)"], 35),
        (["N = 1\ndef f(): return N\ncheck(f)", "N = 35\nprint(check(f))", "N = 3"], 35),
        (["N = 35\ndef f(): return N\ncheck(f)", "N = 3\n'To do: check(f)'"], 35),
        (["N = 35\ndef f(): return N\ncheck(f)", "N = 3\nagain = lambda: check(f)"], 35),
        (["def f(): return N", "N = 1", "N = 35\ncheck(function=f)", "N = 3"], 35),
        (["def f(): return N\nN = 35", "N = 3"], 35),
        (["P = {'n': 35}\ndef f(): return P['n']\ncheck(f)", "P['n'] = 3", "del P"], 35),
        (["def g(): return 35", "def f(): return g()\ncheck(f)", "def g(): return 3"], 35),
        (["def f(): return max(1, 35)\ncheck(f)", "max = 3", "from numpy import *"], 35),
        (["N = 30\ndef f(): return N + g()\ncheck(f)", "N = 0", "def g(): return 5"], 35),
    ],
)
def test_answer_has_the_values_of_its_check(cells, expected):
    assert call_answer(cells) == expected


@pytest.mark.parametrize(
    ("last_cell", "expected"),
    [
        ("print(N)", [1]),
        ("def f(): return 10 * N", [1, 20]),
        ("def g(): return 10 * N\nf = g", [1, 20]),
        ("def f(): return 10 * N\ncheck(f)", [20]),
        ("def f(:", [1]),
        ("def f(x=undefined): return x", [1]),
        ("from math import f", [1]),
        ("if False:\n    def f(): return 0", [1]),
        ("f = f", [1]),
    ],
)
def test_checked_definition_is_never_graded_with_later_values(last_cell, expected):
    program = parse_cells(["N = 1\ndef f(): return N\ncheck(f)", "N = 2", last_cell])
    results = []
    for code in find_answer_versions(program, "f"):
        namespace = {}
        for statement in code:
            with suppress(SyntaxError, NameError, ImportError):
                exec(statement.source, namespace)
        if "f" in namespace:
            results.append(namespace["f"]())
    assert results == expected


def test_cell_that_overflows_the_parser_does_not_affect_other_cells():
    assert collect_bound_names(parse_cells(["-" * 10_000 + "1", "f = 1"])) == {"f"}


@pytest.mark.parametrize(
    "cell", ["%%time\ndef f(): 1", "%time f = 1", "!ls\ndef f(): 1", "  f = 1", "def f(:"]
)
def test_bound_names_are_found_in_ipython_syntax_and_invalid_cells(cell):
    assert collect_bound_names(parse_cells([cell])) == {"f"}
