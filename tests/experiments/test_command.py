"""What the experiments share."""

import sys

import lungkit as lk
from experiments.command import score_cases


def test_a_bad_case_is_reported_before_any_case_is_scored(capsys):
    cases = lk.load_cohort("lung_ct")[:8]

    def score(case):
        print("scoring", file=sys.stderr)
        return {"value": 1}

    table = score_cases(score, cases, check=lambda case: 1 / (case != cases[-1]))
    assert capsys.readouterr().err.startswith(f"Skipped {cases[-1].name}: division")
    assert (len(table), table["error"].count()) == (8, 1)
