"""Static analysis of a notebook's top-level statements: what they need, and how they differ."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Iterable, Iterator, Sequence, Set
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

_BUILTIN_NAMES = {*dir(builtins), "display", "get_ipython"}
_DEFINITION_NODES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_MUTABLE_NODES = (ast.Call, ast.List, ast.Dict, ast.Set, ast.comprehension)
_DISPLAY_CALL = re.compile(r"(\w+ = )?(assess|check|display|lk\.evaluate|print|show)\(")
_MUTATING_METHOD = re.compile(r"add|append|clear|extend|fill|fit|insert|pop|remove|sort|update")
_TIMING_MAGIC = re.compile(r"\A\s*%%(time|capture|prun)\b.*|(?<![^\n])%time +")


@dataclass(frozen=True, eq=False)
class Statement:
    """A top-level statement, and the global names that it uses.

    Attributes
    ----------
    node : ast.stmt or None
        None stands for a whole cell with a syntax error.
    cell_index : int
    bound, read, mutated : set of str
        The names that it assigns, that it reads, and whose objects it changes in place.
    passed : set of str
        The names that it passes to a call, which may change their objects too.
    """

    source: str
    node: ast.stmt | None
    cell_index: int
    bound: Set[str]
    read: Set[str] = frozenset()
    mutated: Set[str] = frozenset()
    passed: Set[str] = frozenset()

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_definition(self) -> bool:
        """Whether it defines a function or a class, whose code runs only when it is called."""
        is_lambda = isinstance(getattr(self.node, "value", None), ast.Lambda)
        return self.node is None or is_lambda or isinstance(self.node, _DEFINITION_NODES)

    @property
    def is_constant(self) -> bool:
        """Whether it assigns an immutable literal."""
        return (
            isinstance(self.node, ast.Assign | ast.AnnAssign)
            and not self.read
            and not any(isinstance(node, _MUTABLE_NODES) for node in ast.walk(self.node))
        )

    def is_check_of(self, name: str) -> bool:
        """Whether it calls `check(name)` or `assess(name)`, outside of any loop or definition."""
        return (
            isinstance(self.node, ast.Expr | ast.Assign | ast.Assert)
            and not self.is_definition
            and name in self.read
            and bool(re.search(rf"\b(check|assess)\(\s*(function\s*=\s*)?{name}\b", self.source))
        )


def read_notebook(content: bytes) -> Any:
    """Return the notebook that `content` encodes, or None if it is not a valid notebook."""
    import nbformat

    try:
        notebook = nbformat.convert(nbformat.reader.reads(content), 4)
        is_valid = all(cell.cell_type and isinstance(cell.source, str) for cell in notebook.cells)
    except Exception:  # nbformat raises many exception types
        return None
    return notebook if is_valid else None


def parse_cells(sources: Iterable[str]) -> list[Statement]:
    """Return the statements of the code cells `sources`, in order.

    Each imported name becomes a statement of its own, so that one ImportError loses one name.
    """
    with warnings.catch_warnings(action="ignore"):
        program = [each for index, cell in enumerate(sources) for each in _parse_cell(cell, index)]
    # A call such as `np.append(...)` does not mutate its module.
    imported = collect_bound_names(each for each in program if each.is_import)
    return [replace(statement, mutated=statement.mutated - imported) for statement in program]


def collect_bound_names(statements: Iterable[Statement]) -> set[str]:
    """Return the names that any of `statements` assigns."""
    return {name for statement in statements for name in statement.bound}


def collect_read_names(statements: Iterable[Statement]) -> set[str]:
    """Return the names that any of `statements` reads."""
    return {name for statement in statements for name in statement.read}


def find_answer_versions(
    program: Sequence[Statement], name: str, helpers: Iterable[str] = ()
) -> list[list[Statement]]:
    """Return the code of the last checked definition of `name`, then of the last one below it."""
    check_index = max((i for i, each in enumerate(program) if each.is_check_of(name)), default=0)
    checked = [each for each in program[:check_index] if name in each.bound]
    unchecked = [each for each in program[check_index:] if name in each.bound]
    # If the new definition fails, the checked one must not be graded again with later values.
    remaining = [each for each in program if each not in checked]
    return [
        find_answer_code(statements, definitions[-1], name, helpers)
        for statements, definitions in ((program, checked), (remaining, unchecked))
        if definitions
    ]


def find_answer_code(
    program: Sequence[Statement], definition: Statement, name: str, helpers: Iterable[str] = ()
) -> list[Statement]:
    """Return, in order, the statements that give `name` the behavior that it had at its check.

    `definition` is the statement of `program` that assigns `name`. Its check is the last one
    before `name` is assigned again; without a check, the end of its cell counts. Later statements
    only supply names that are undefined at that point, as after running cells out of order.
    The code of `helpers` is included even if the answer does not call them.
    """
    start = end = program.index(definition) + 1
    for index, statement in enumerate(program[start:], start):
        if name in statement.bound:
            break
        is_checked = program[end - 1].is_check_of(name)
        is_in_same_cell = statement.cell_index == definition.cell_index
        if statement.is_check_of(name) or (is_in_same_cell and not is_checked):
            end = index + 1
    effects = _find_effects(program)
    earlier = {statement: effects[statement] for statement in program[:end]}
    # A star import counts as an assignment of "*", on which every answer depends.
    roots = {name, *helpers, "*"}
    frozen_names = collect_bound_names(_follow_reads(earlier, roots)) | _BUILTIN_NAMES | {"*"}
    later = {each: effects[each] for each in program[end:] if not effects[each] & frozen_names}
    return _follow_reads(earlier | later, roots)


def find_dependencies(program: Sequence[Statement], names: Set[str]) -> list[Statement]:
    """Return, in order, the statements of `program` that can affect the values of `names`."""
    return _follow_reads(_find_effects(program), names)


def find_differences(program: Sequence[Statement], reference: Sequence[Statement]) -> set[str]:
    """Return the names that `program` changes, unless `reference` does so with the same code."""
    changes = _collect_changes(program)
    return {name for name, _ in changes ^ _collect_changes(reference)} & dict(changes).keys()


def add_prefix(statement: Statement, names: Set[str], prefix: str) -> str:
    """Return the source of `statement`, with `prefix` before each of the global `names`."""
    names = names & (statement.bound | statement.read | statement.mutated)
    if not names:
        return statement.source  # with its comments, which `ast.unparse` drops
    _rename_nodes(tree := ast.parse(statement.source), {name: prefix + name for name in names})
    return ast.unparse(tree)


def _rename_nodes(node: ast.AST, new_names: dict[str, str]) -> None:
    match node:
        case ast.Name():
            node.id = new_names.get(node.id, node.id)
        case ast.FunctionDef() | ast.ClassDef():
            node.name = new_names.get(node.name, node.name)
        case ast.alias():
            node.asname = new_names.get(node.asname or node.name, node.asname)
        case ast.Global():
            node.names = [new_names.get(name, name) for name in node.names]
    # Parameters shadow globals in a function's body, but not in its defaults.
    signature = ast.walk(node.args) if isinstance(node, ast.FunctionDef | ast.Lambda) else []
    parameters = {each.arg for each in signature if isinstance(each, ast.arg)}
    body_names = {old: new for old, new in new_names.items() if old not in parameters}
    for child in ast.iter_child_nodes(node):
        _rename_nodes(child, new_names if isinstance(child, ast.arguments) else body_names)


def _collect_changes(program: Sequence[Statement]) -> set[tuple[str, str]]:
    """Return the pairs of a name and the source of a statement that assigns or mutates it."""
    return {
        # `import torch.nn` and `import torch` assign the same module.
        (name, re.sub(r"^(import \w+)\.[\w.]+$", r"\1", each.source))
        for each in program
        for name in (each.bound if each.is_definition else each.bound | each.mutated)
    }


def _find_effects(program: Sequence[Statement]) -> dict[Statement, Set[str]]:
    """Return the names that each statement may change, directly or through the calls it makes."""
    mutable = collect_bound_names(
        each for each in program if not (each.is_import or each.is_definition or each.is_constant)
    )
    definitions = {each: each.bound for each in program if each.is_definition}
    effects = {each: each.bound for each in program}
    for statement in program:
        if not statement.is_definition and not _DISPLAY_CALL.match(statement.source):
            executed = [statement, *_follow_reads(definitions, statement.read)]
            mutated = {name for each in executed for name in each.mutated}
            effects[statement] = statement.bound | mutated | (statement.passed & mutable)
    return effects


def _follow_reads(effects: dict[Statement, Set[str]], names: Set[str]) -> list[Statement]:
    """Return the statements that change `names` or, transitively, a name that those read."""
    statements = [statement for statement, changed in effects.items() if changed & names]
    read_names = collect_read_names(statements)
    return statements if read_names <= names else _follow_reads(effects, names | read_names)


def _parse_cell(source: str, cell_index: int) -> list[Statement]:
    try:
        return list(_parse_python(source, cell_index))
    except Exception:  # not only SyntaxError: deep nesting raises RecursionError or MemoryError
        from IPython.core.inputtransformer2 import TransformerManager
    try:  # IPython's syntax: %magics and !commands
        python_source = TransformerManager().transform_cell(_TIMING_MAGIC.sub("", source))
        return list(_parse_python(python_source, cell_index))
    except Exception:
        return [Statement(source, None, cell_index, set(re.findall(r"(?m)^ ?def +(\w+)", source)))]


def _parse_python(cell_source: str, cell_index: int) -> Iterator[Statement]:
    for node in ast.parse(cell_source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single_import = copy(node)
                single_import.names = [alias]
                name = alias.asname or alias.name.partition(".")[0]
                yield Statement(ast.unparse(single_import), single_import, cell_index, {name})
            continue
        decorators = [f"@{ast.unparse(each)}\n" for each in getattr(node, "decorator_list", [])]
        source = "".join(decorators) + (ast.get_source_segment(cell_source, node) or "")
        table = symtable.symtable(source, "cell", "exec")
        bound = {s.get_name() for s in table.get_symbols() if s.is_assigned() or s.is_imported()}
        read = {s.get_name() for s in _list_global_symbols(table) if s.is_referenced()}
        mutated = {s.get_name() for s in _list_global_symbols(table) if s.is_declared_global()}
        passed: set[str] = set()
        for child in ast.walk(node):
            match child:
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store()):
                    mutated |= {_get_root_name(child)} & read
                case ast.Call(func=callee, args=arguments, keywords=keywords):
                    if _MUTATING_METHOD.fullmatch(getattr(callee, "attr", "")):
                        mutated |= {_get_root_name(callee)} & read
                    operands = [callee, *arguments, *(keyword.value for keyword in keywords)]
                    passed |= set(map(_get_root_name, operands)) & read
        yield Statement(source, node, cell_index, bound, read, mutated, passed)


def _list_global_symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    yield from (symbol for symbol in table.get_symbols() if symbol.is_global())
    for child in table.get_children():
        yield from _list_global_symbols(child)


def _get_root_name(node: ast.expr) -> str:
    """Return "a" for the expression `a.b[c]`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return getattr(node, "id", "")
