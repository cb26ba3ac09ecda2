"""What the experiments share: score the cases of one cohort, and write one table."""

from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from pathlib import Path

from pandas import DataFrame

from lungkit.cohorts import load_cohort
from lungkit.cohorts.failures import Failure
from lungkit.cohorts.runner import Row, map_cases, report_skipped_case
from lungkit.data import Case, write_table


def run_experiment(
    parser: ArgumentParser,
    score_cohort: Callable[..., DataFrame],
    summarize_table: Callable[[DataFrame], str],
) -> None:
    """Call ``score_cohort(cohort, jobs=..., **options)``, write its table and print the summary.

    `parser` holds the experiment's own options.
    """
    parser.add_argument("cohort", help="a bundled cohort's name, or a labeled directory")
    parser.add_argument("--jobs", type=int, default=-1, help="processes (default: one per core)")
    parser.add_argument("--out", type=Path, required=True, help="the table to write or replace")
    options = vars(parser.parse_args())
    output_path = options.pop("out")
    output_path.parent.mkdir(parents=True, exist_ok=True)
    table = score_cohort(load_cohort(options.pop("cohort")), **options)
    write_table(table, output_path)
    is_scored = table["error"].isna() if "error" in table else table.index.notna()
    print(summarize_table(table[is_scored]))
    if not is_scored.all():
        raise SystemExit(f"{(~is_scored).sum()} rows were not scored: see the error column.")


def score_cases(
    score: Callable[[Case], Row | list[Row]],
    cases: Sequence[Case],
    *,
    check: Callable[[Case], object] | None = None,
    jobs: int | None = None,
) -> DataFrame:
    """Return the rows that `score` gives for each case, after `case`, `patient` and `held_out`.

    `check` is first called on every case. A case on which either function fails is reported, and
    gets one row with the cause in the column `error`.
    """
    if not cases:
        raise ValueError("There is no case to score.")
    rows: list[Row] = []

    def add_rows(case: Case, result: Row | list[Row] | Failure) -> None:
        if isinstance(result, Failure):
            report_skipped_case(case, result)
            result = {"error": result.message}
        identity = {"case": case.name, "patient": case.patient, "held_out": case.held_out}
        rows.extend(identity | row for row in (result if isinstance(result, list) else [result]))

    invalid_cases = set()
    if check:
        checks = map_cases(
            lambda case: check(case) is None, cases, jobs=jobs, description="Reading"
        )
        for case, outcome in checks:
            if isinstance(outcome, Failure):
                invalid_cases.add(case)
                add_rows(case, outcome)
    valid_cases = [case for case in cases if case not in invalid_cases]
    for case, result in map_cases(score, valid_cases, jobs=jobs, description="Scoring"):
        add_rows(case, result)
    if all("error" in row for row in rows):
        raise ValueError(f"No case can be used. The first: {rows[0]['error']}")
    return DataFrame(rows)
