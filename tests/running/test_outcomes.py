from dataclasses import replace
from functools import partial

import pytest

import lungkit as lk
from lungkit.data import sample_path
from lungkit.running.outcomes import apply
from lungkit.running.scans import open_scan


@pytest.fixture(scope="module")
def scan():
    return open_scan(sample_path("brain1"))


@pytest.mark.slow
def test_refusal_becomes_the_error(scan):
    assert apply("lungs", lk.segment_lungs, scan).error.startswith("No lungs found")


@pytest.mark.slow
def test_builtin_method_receives_the_modality(scan):
    mislabeled = replace(scan, volume=replace(scan.volume, modality="radiograph"))
    assert "radiograph" in apply("tissues", partial(lk.cluster_tissues, rng=1), mislabeled).error


def test_scan_for_a_builtin_method_has_the_rotated_spacing(scan):
    coronal = replace(scan, plane="coronal")
    row_mm, col_mm = coronal.original.spacing_mm
    assert row_mm != col_mm
    assert replace(coronal, quarter_turns=1).to_scan().spacing_mm == (col_mm, row_mm)


def test_error_quotes_the_line_of_the_users_function(scan):
    assert "image.shape[7]" in apply("mine", lambda image: image.shape[7], scan).error


def test_function_with_a_point_parameter_needs_a_click(scan):
    assert "Click" in apply("mine", lambda image, point: image > image[point], scan).error
