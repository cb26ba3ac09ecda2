"""Properties of the package as a whole, and of every method."""

import ast
import inspect
import pkgutil
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lungkit as lk
from lungkit.data import as_image, bundled_folder, resize
from tools import make_api_reference

METHODS = {  # each with a sample that it accepts
    "remove_impulses": (lk.remove_impulses, "brain1"),
    "tumor search": (lk.segment_tumor, "brain1"),
    "tumor from a click": (partial(lk.segment_tumor, point=(0, 0)), "brain1"),
    "lung U-Net": (lk.segment_lungs, "film"),
    "threshold-SVM": (partial(lk.segment_lungs, method="threshold-svm"), "film"),
    "cluster_tissues": (lk.cluster_tissues, "brain1"),
    "suppress_ribs": (lk.suppress_ribs, "film"),
    "detect_nodules": (lk.detect_nodules, "film"),
}
NOISE = np.random.default_rng(0).random((70, 45, 4))
DEGENERATE_IMAGES = {
    "black": np.zeros((64, 64)),
    "constant": np.full((64, 64), 700, np.int16),
    "one pixel": np.ones((1, 1)),
    "3 x 5": NOISE[:3, :5, 0],
    "one row": np.tile(NOISE[:1, :, 0], 30),
    "color noise": (NOISE * 255).astype(np.uint8),
    "binary noise": NOISE[..., 0] > 0.5,
}
ACCEPTED_IMAGES = {  # every other combination must be refused
    "remove_impulses": set(DEGENERATE_IMAGES),
    "cluster_tissues": {"color noise"},
    "tumor search": {"black", "constant"},
    "tumor from a click": set(DEGENERATE_IMAGES) - {"one pixel", "one row"},
}


@pytest.fixture(params=METHODS)
def method(request):
    return METHODS[request.param][0]


def assert_result_fits(result, shape):
    if isinstance(result, list):
        assert result and all(
            0 <= each.row < shape[0] and 0 <= each.col < shape[1] for each in result
        )
    else:
        array = getattr(result, "labels", result)
        assert array.shape == shape and np.isfinite(array).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", METHODS)
def test_a_degenerate_image_gets_a_valid_result_or_is_refused(name):
    accepted = set()
    for image_name, image in DEGENERATE_IMAGES.items():
        try:
            result = METHODS[name][0](image)
        except ValueError as error:
            assert str(error).endswith((".", "?")), f"not one of lungkit's messages: {error}"
        else:
            assert_result_fits(result, image.shape[:2])
            accepted.add(image_name)
    assert accepted == ACCEPTED_IMAGES.get(name, set())


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_a_read_only_scan_gets_a_result_of_its_size(name):
    function, sample_name = METHODS[name]
    image = resize(lk.load_sample(sample_name).pixels, (301, 283))
    image.flags.writeable = False
    assert_result_fits(function(image), image.shape)


@pytest.mark.parametrize("name", ["ribs", "nodules", "tumors", "optimizers", "data"])
def test_a_subpackage_is_an_attribute_of_the_package(name):
    assert name in lk.__all__ and lk.__getattr__(name).__name__ == f"lungkit.{name}"


def test_input_that_is_no_image_is_refused(method):
    invalid_inputs = {
        "NaN": np.full((64, 64), np.nan),
        "2-D": np.ones((9, 9, 9)),
        "read_scan": "a.png",
    }
    for cause, image in invalid_inputs.items():
        with pytest.raises(ValueError, match=cause):
            method(image)


def test_an_image_converts_alike_from_every_dtype():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    forms = [levels * np.uint16(257), levels * np.uint16(16), levels - np.int64(900), levels * 1.0]
    for form in [*forms, np.dstack([levels] * 3), lk.Scan(as_image(levels))]:
        assert np.allclose(as_image(form), levels / 255)


@pytest.mark.slow
def test_importing_loads_neither_torch_nor_widgets():
    code = (
        "import sys, lungkit; lungkit.read_scan, lungkit.remove_impulses, lungkit.segment_tumor;"
        "print({'torch', 'matplotlib', 'ipywidgets'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_bundled_files_stay_within_their_size_limits():
    samples = [path for path in bundled_folder("data_samples").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in samples) < 50e6
    assert max(path.stat().st_size for path in bundled_folder("notebooks").glob("*.ipynb")) < 1.5e6


def test_the_api_reference_is_current():
    written = make_api_reference.OUTPUT_PATH.read_text(encoding="utf-8")
    assert written == make_api_reference.build_reference(), "run python tools/make_api_reference.py"


def test_the_docs_link_to_files_that_exist():
    root = Path(lk.__file__).parents[1]
    for page in [root / "README.md", root / "data_samples/README.md", *root.glob("docs/**/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), (page.name, target)


def test_the_released_names_and_their_arguments_still_work():
    for line in Path(__file__).with_name("released_names.txt").read_text("utf-8").splitlines():
        address, _, arguments = line.partition("(")
        item = pkgutil.resolve_name(":".join(address.rsplit(".", 1)))
        if arguments:
            old = ast.parse(f"def f({arguments}: pass").body[0].args
            ordered, named = ([each.arg for each in part] for part in (old.args, old.kwonlyargs))
            new = inspect.signature(item)
            assert list(new.parameters)[: len(ordered)] == ordered, line
            new.bind(*ordered, **dict.fromkeys(named))
