"""What `main` does for every command."""

import io
import sys

import pytest

from lungkit.cli import cohort_commands, main


def test_text_outside_the_encoding_of_standard_output_is_escaped(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(buffer := io.BytesIO(), "cp1252"))
    monkeypatch.setattr(cohort_commands, "train_model", lambda **_: print("Łucja", flush=True))
    assert main(["train", "lungs"]) == 0
    assert buffer.getvalue().strip() == rb"\u0141ucja"


@pytest.mark.parametrize(
    ("error", "status"), [(ValueError("x"), 1), (OSError("x"), 1), (KeyboardInterrupt(), 130)]
)
def test_an_error_gives_a_nonzero_exit_status(monkeypatch, error, status):
    def raise_error(**_):
        raise error

    monkeypatch.setattr(cohort_commands, "train_model", raise_error)
    assert main(["train", "lungs"]) == status
