"""Merge the cells that a student wrote into a newer version of their lesson.

Every student cell appears once in the result, with its source unchanged:

- An answer replaces its exercise's blank, below any code that it needs and the lesson lacks.
- Any other cell follows the most similar cell of the new lesson.
- Code that cannot run beside the new lesson is disabled: it becomes a raw cell. A disabled answer
  is followed by a self-contained copy, in which the conflicting names have a prefix.
"""

import re
from collections.abc import Collection, Iterable, Sequence, Set
from typing import Any

from nbformat.v4 import new_code_cell, new_markdown_cell, new_raw_cell

from lungkit.classroom.notebook_code import (
    Statement,
    add_prefix,
    collect_bound_names,
    collect_read_names,
    find_answer_code,
    find_dependencies,
    find_differences,
    parse_cells,
)
from lungkit.cohorts.failures import Failure, try_call

MAY_FAIL_TAG = "raises-exception"  # Jupyter's tag for a cell whose error does not stop Run All
NOTE = "*From your earlier version of this lesson.*"
_MIN_SIMILARITY = 0.3  # the Jaccard index of two cells' words, for two versions of one cell
_MIN_WORD_COUNT = 4  # a shorter cell is similar to too many others
_BLANK = re.compile(r"raise NotImplementedError|### BEGIN SOLUTION|\ASTUDENT_ID =")


def merge_cells(
    old_cells: list[Any], student_indexes: Set[int], new_cells: list[Any]
) -> tuple[list[Any], list[Any]]:
    """Merge the `old_cells` at `student_indexes` into `new_cells`.

    Returns
    -------
    cells : list
        The merged notebook's cells.
    generated_cells : list
        The notes and lesson fragments among them, which the next merge must not take for the
        student's.
    """
    merger = _Merger(old_cells, new_cells)
    answers, followers = [], []  # pairs of a new and an old index
    new_index = 0
    for old_index, cell in enumerate(old_cells):
        names = collect_bound_names(_select_cells(merger.old_program, [old_index]))
        exercise_indexes = {merger.exercises[name] for name in names & merger.exercises.keys()}
        new_index = min(exercise_indexes, default=_find_similar_cell(cell, new_cells, new_index))
        if old_index in student_indexes:
            answers += [(exercise_index, old_index) for exercise_index in exercise_indexes]
            followers += [] if exercise_indexes else [(new_index, old_index)]

    for new_index, cell in enumerate(new_cells):
        if old_indexes := [old for new, old in answers if new == new_index]:
            merger.add_answered_exercise(new_index, old_indexes)
        else:
            merger.cells.append(cell)
        for old_index in (old for new, old in followers if new == new_index):
            merger.add_other_cell(old_index)
    return merger.cells, merger.generated_cells


class _Merger:
    """Builds the merged notebook, `cells`, from top to bottom."""

    def __init__(self, old_cells: list[Any], new_cells: list[Any]) -> None:
        self.old_cells = old_cells
        self.old_program, self.new_program = _parse_notebook(old_cells), _parse_notebook(new_cells)
        # A student's variable may happen to have the name of an exercise that is new.
        old_functions = collect_bound_names(each for each in self.old_program if each.is_definition)
        self.exercises = {  # the index of each blank's cell in the new lesson, by name
            name: statement.cell_index
            for statement in self.new_program
            if _BLANK.search(statement.source)
            for name in statement.bound & {*old_functions, "STUDENT_ID"}
        }
        self.cells: list[Any] = []
        self.generated_cells: list[Any] = []
        self.added_indexes: set[int] = set()  # of the answer cells that are in `cells`

    def add_answered_exercise(self, new_index: int, old_indexes: list[int]) -> None:
        """Add the lesson's cell at `new_index`, with the student's answers in place of blanks."""
        names = {name for name, index in self.exercises.items() if index == new_index}
        answered_names = names & collect_bound_names(
            each for each in _select_cells(self.old_program, old_indexes) if each.node
        )
        statements = _select_cells(self.new_program, [new_index])
        self._add_generated_cell(each.source for each in statements if each.bound - answered_names)
        for old_index in old_indexes:
            self._add_answer(old_index, names)
            self.added_indexes.add(old_index)
        last_sources = {each.source for each in _parse_notebook(self.cells[-1:])}
        self._add_generated_cell(  # the call of `check` or `assess`, unless the answer ends with it
            each.source for each in statements if not each.bound and each.source not in last_sources
        )

    def add_other_cell(self, old_index: int) -> None:
        """Add a student's text, or their code that defines no answer, below a note."""
        cell, statements = self.old_cells[old_index], _select_cells(self.old_program, [old_index])
        old_above = _select_cells(self.old_program, range(old_index))
        new_above = _parse_notebook(self.cells)
        # The variables that the cell took from the cells above it.
        inputs = collect_read_names(statements) & collect_bound_names(old_above)
        inputs -= collect_bound_names(statements) | self.exercises.keys()
        if self._add_if_disabled(cell, statements, inputs - collect_bound_names(new_above)):
            return
        changed = {
            name
            for name in inputs
            if find_differences(find_dependencies(old_above, {name}), new_above)
        }
        self._add_note("The lesson has changed {}, so check its result.", changed)
        if cell.cell_type == "code":
            self._add_student_code(cell.source)
        else:
            create_cell = new_markdown_cell if cell.cell_type == "markdown" else new_raw_cell
            self.cells.append(
                create_cell(cell.source, **{key: cell[key] for key in {"attachments"} & {*cell}})
            )

    def _add_answer(self, old_index: int, names: set[str]) -> None:
        """Add the old cell at `old_index`, so that its functions `names` behave as they did."""
        cell, statements = self.old_cells[old_index], _select_cells(self.old_program, [old_index])
        code = self._find_answer_code(statements, names)
        dependencies = [each for each in code if each not in statements]
        # A cell that answers several exercises is added only for the first.
        if old_index in self.added_indexes or self._add_if_disabled(
            cell, [*dependencies, *statements], set()
        ):
            self._add_self_contained_copy([c for c in code if not _find_removed_imports([c])])
            return
        if find_differences(dependencies, _parse_notebook(self.cells)):
            sources = [each.source for each in dependencies]
            self._add_student_code("# Your answer below needs this.", *sources)
        self._add_student_code(cell.source)

    def _find_answer_code(self, statements: list[Statement], names: set[str]) -> list[Statement]:
        """Return the definitions of `names` among `statements`, with the code that they need."""
        definitions = {name: each for each in statements for name in each.bound & names}
        # Other answers are left out, because they have their own cells in the new lesson.
        program = [
            each
            for each in self.old_program
            if each.bound.isdisjoint(self.exercises) or (each in statements and each.bound & names)
        ]
        programs = [find_answer_code(program, each, name) for name, each in definitions.items()]
        return [each for each in program if each.node and any(each in code for code in programs)]

    def _add_self_contained_copy(self, code: list[Statement]) -> None:
        """Add `code` as one cell, with a prefix on each name that the new lesson also uses."""
        if names := self._find_conflicts(code):
            # A helper that equals the lesson's must be renamed too, in case it reads one of these.
            helpers = collect_bound_names(each for each in code if not each.is_import)
            names |= (helpers & collect_bound_names(self.new_program)) - self.exercises.keys()
        used_names = collect_bound_names([*self.old_program, *self.new_program])
        prefix = "my_"
        while any(prefix + name in used_names for name in names):
            prefix += "old_"
        sources = [add_prefix(statement, names, prefix) for statement in code]
        self._add_student_code("# Your answer, with the code that it needs.", *sources)

    def _find_conflicts(self, statements: list[Statement]) -> set[str]:
        """Return the names that the new lesson reads, and that `statements` define differently."""
        different_names = find_differences(statements, self.new_program)
        return (different_names & collect_read_names(self.new_program)) - self.exercises.keys()

    def _add_if_disabled(self, cell: Any, code: list[Statement], missing_names: set[str]) -> bool:
        """Add `cell` as a raw cell if its `code` cannot run here, and return whether it was."""
        removed = missing_names | _find_removed_imports(code)
        if names := removed or self._find_conflicts(code):
            reason = (
                "uses {}, which this version no longer has"
                if removed
                else "conflicts with the lesson's {}"
            )
            self._add_note(
                f"It is disabled, since it {reason}. To run it, change Raw to Code.", names
            )
            self.cells.append(new_raw_cell(cell.source))
        return bool(names)

    def _add_student_code(self, *sources: str) -> None:
        self.cells.append(new_code_cell("\n".join(sources), metadata={"tags": [MAY_FAIL_TAG]}))

    def _add_note(self, template: str, names: set[str]) -> None:
        """Add the note above a student's cell. If there are `names`, it ends with `template`."""
        detail = template.format(", ".join(f"`{name}`" for name in sorted(names)))
        self._add_generated_cell([f"{NOTE} *{detail}*" if names else NOTE], new_markdown_cell)

    def _add_generated_cell(self, sources: Iterable[str], create_cell: Any = new_code_cell) -> None:
        if source := "\n".join(sources):
            self.cells.append(create_cell(source))
            self.generated_cells.append(self.cells[-1])


def _find_removed_imports(statements: list[Statement]) -> set[str]:
    """Return the names that `statements` import from lungkit, and that this version lacks."""
    return collect_bound_names(
        each
        for each in statements
        if each.is_import and re.match(r"(from|import) lungkit\b", each.source)
        if isinstance(try_call(exec, each.source, {}), Failure)
    )


def _find_similar_cell(cell: Any, candidates: list[Any], default_index: int) -> int:
    """Return the index of the candidate that is another version of `cell`, or `default_index`."""
    words, *word_sets = (set(re.findall(r"\w+", each.source)) for each in (cell, *candidates))
    similarities = {
        index: len(words & others) / len(words | others)
        for index, others in enumerate(word_sets)
        if (candidates[index].cell_type == "markdown") == (cell.cell_type == "markdown")
        and len(words) >= _MIN_WORD_COUNT
    }
    return max(
        (index for index, similarity in similarities.items() if similarity >= _MIN_SIMILARITY),
        key=lambda index: (similarities[index], -abs(index - default_index)),
        default=default_index,
    )


def _parse_notebook(cells: Sequence[Any]) -> list[Statement]:
    return parse_cells(cell.source if cell.cell_type == "code" else "" for cell in cells)


def _select_cells(program: list[Statement], cell_indexes: Collection[int]) -> list[Statement]:
    return [statement for statement in program if statement.cell_index in cell_indexes]
