"""The notebooks' own solutions as functions, and copies of them with one small fault each."""

import ast
import contextlib
import inspect
from copy import deepcopy
from functools import cache, partial
from textwrap import dedent

import nbformat
import numpy as np

from lungkit.classroom.handout import list_lesson_files

OPERATORS = {
    ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult, ast.FloorDiv: ast.Div,
    ast.Pow: ast.Mult, ast.BitAnd: ast.BitOr, ast.BitOr: ast.BitAnd, ast.And: ast.Or,
    ast.Or: ast.And, ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE,
    ast.Eq: ast.NotEq, ast.NotEq: ast.Eq,
}  # fmt: skip
OPPOSITES = ("min max", "minimum maximum", "argmin argmax", "any all", "sum mean", "floor ceil")
OPPOSITE_NAMES = {a: b for pair in OPPOSITES for a, b in (pair.split(), pair.split()[::-1])} | {
    "median": "mean"
}
ARRAY_GUESSES = {
    "all zeros": np.zeros_like,
    "all ones": np.ones_like,
    "each row's own index": lambda array: np.arange(len(array)),
    "the next row's index": lambda array: np.roll(np.arange(len(array)), -1),
    "the previous row's index": lambda array: np.roll(np.arange(len(array)), 1),
    "the mirrored row's index": lambda array: np.arange(len(array))[::-1],
}


def load_notebook_solution(name, source=""):
    """Return the function `name` in a new namespace, with its lesson's earlier definitions.

    `source` is a student's cell that redefines it. The lesson's exercises stay solved.
    """
    function, earlier_nodes = _find_definition(name)
    namespace = {"__name__": "notebook"}
    for node in earlier_nodes:
        with contextlib.suppress(NameError):
            exec(ast.unparse(node), namespace)
    exec(dedent(source) or ast.unparse(function), namespace)
    return namespace[name]


def generate_mutants(name):
    """Yield each mutant of an exercise's solution: the changed line, and the function."""
    function, _ = _find_definition(name)
    namespace = load_notebook_solution(name).__globals__
    for index, node in enumerate(ast.walk(function)):
        for replacement in _mutate_node(node):
            mutant = deepcopy(function)
            target = list(ast.walk(mutant))[index]
            mutant = _NodeReplacer(target, replacement).visit(mutant)
            if not any(
                isinstance(each, ast.While) for each in ast.walk(mutant)
            ):  # may not terminate
                lines = (ast.unparse(each).splitlines() for each in (function, mutant))
                line = next((new for old, new in zip(*lines, strict=False) if old != new), None)
                if line:
                    yield line.strip(), _compile_function(mutant, namespace)


def generate_argument_mutants(solution, cases):
    """Yield a description and a function for each way to mishandle one argument of `solution`.

    A function ignores the argument and guesses its value, or assumes that it is sorted. A check
    that accepts one has too few cases, or too regular ones.
    """
    rng = np.random.default_rng(0)
    for index, name in enumerate(list(inspect.signature(solution).parameters)[: len(cases[0])]):
        values = [case[index] for case in cases if index < len(case)]
        replace = partial(_replace_argument, solution, index)
        yield (
            f"{name} is always that of the first case",
            replace(lambda _, x=values[0]: deepcopy(x)),
        )
        if not all(isinstance(value, np.ndarray) and value.ndim for value in values):
            continue
        for description, guess in ARRAY_GUESSES.items():
            yield f"{name} is {description}", replace(guess)
        if all(value.ndim == 1 for value in values):
            # Sorting is harmless where the order has no effect.
            shuffled = [replace(rng.permutation)(*deepcopy(case)) for case in cases * 5]
            results = [solution(*deepcopy(case)) for case in cases * 5]
            if not all(map(_is_equal, shuffled, results)):
                yield f"{name} is sorted", replace(np.sort)


def _replace_argument(function, index, transform):
    return lambda *case: function(*case[:index], transform(case[index]), *case[index + 1 :])


def _is_equal(first, second):
    if isinstance(first, tuple):
        return all(map(_is_equal, first, second))
    return np.shape(first) == np.shape(second) and np.allclose(first, second, equal_nan=True)


def _mutate_node(node):
    def copy_node(**fields):
        copy = deepcopy(node)
        vars(copy).update(fields)
        return copy

    match node:
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign() if type(node.op) in OPERATORS:
            yield copy_node(op=OPERATORS[type(node.op)]())
        case ast.Compare(ops=[op]) if type(op) in OPERATORS:
            yield copy_node(ops=[OPERATORS[type(op)]()])
        case ast.UnaryOp():
            yield node.operand
        case ast.Constant(value=bool()):
            yield copy_node(value=not node.value)
        case ast.Constant(value=int() | float()):
            yield copy_node(value=node.value + 1)
        case ast.Attribute() if node.attr in OPPOSITE_NAMES:
            yield copy_node(attr=OPPOSITE_NAMES[node.attr])
        case ast.Name() if node.id in ("min", "max", "any", "all"):
            yield copy_node(id=OPPOSITE_NAMES[node.id])
        case ast.Call(func=ast.Attribute(attr="abs" | "sqrt") | ast.Name(id="abs"), args=[inner]):
            yield inner
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub | ast.BitAnd):
        yield from (node.left, node.right)


class _NodeReplacer(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def _compile_function(function, namespace):
    namespace = dict(namespace)
    exec(ast.unparse(function), namespace)
    return namespace[function.name]


@cache
def _find_definition(name):
    """Return a function's syntax tree, and the imports, functions and constants before it."""
    for lesson in list_lesson_files():
        cells = [cell for cell in nbformat.read(lesson, 4).cells if cell.cell_type == "code"]
        earlier_nodes = []
        for node in (node for cell in cells for node in ast.parse(cell.source).body):
            if isinstance(node, ast.FunctionDef) and node.name == name:
                return node, earlier_nodes
            is_constant = isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
            is_undecorated = (
                isinstance(node, ast.FunctionDef | ast.ClassDef) and not node.decorator_list
            )
            if is_constant or is_undecorated or isinstance(node, ast.Import | ast.ImportFrom):
                earlier_nodes.append(node)
    raise LookupError(f"No lesson defines {name}.")
