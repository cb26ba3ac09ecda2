"""The runner's order, failures and processes."""

import os
import sys
import threading

import pytest
from joblib import parallel_config

import lungkit as lk
from lungkit.cohorts.failures import Failure
from lungkit.cohorts.runner import map_cases, read_cases

CASES = lk.load_cohort("lung_ct")[:8]


def list_results(function, **options):
    return [result for _, result in map_cases(function, CASES, **options)]


def test_the_default_is_the_calling_process():
    assert set(list_results(lambda _: os.getpid())) == {os.getpid()}


@pytest.mark.slow
def test_workers_return_results_in_order():
    results = list_results(lambda case: (case.name, os.getpid()), jobs=2)
    names, process_ids = zip(*results, strict=True)
    assert list(names) == [case.name for case in CASES] and os.getpid() not in process_ids


def test_a_configured_backend_is_used():
    with parallel_config("threading", n_jobs=2):
        assert threading.get_ident() not in list_results(lambda _: threading.get_ident())


@pytest.mark.slow
def test_a_function_that_cannot_be_pickled_needs_one_job():
    lock = threading.Lock()
    with pytest.raises(ValueError, match="jobs"):
        list_results(lambda _: lock.locked(), jobs=2)
    assert list_results(lambda _: lock.locked()) == [False] * 8


def test_system_exit_is_a_failure():
    assert all(isinstance(result, Failure) for result in list_results(sys.exit))


def test_read_cases_reports_and_omits_a_failing_case(capsys):
    assert list(read_cases(lambda case: 1 / (case != CASES[-1]), CASES)) == list(CASES[:-1])
    assert capsys.readouterr().err.startswith(f"Skipped {CASES[-1].name}: division")
    with pytest.raises(ValueError, match="No case can be used"):
        read_cases(lambda case: 1 / 0, CASES)
