import numpy as np
import pytest
from skimage.restoration import inpaint_biharmonic

from lungkit import denoising, load_cohort, load_sample, remove_impulses
from lungkit.data import list_cases
from lungkit.metrics import psnr


def get_best_median_psnr(clean, noisy):
    return max(psnr(clean, denoising.median_filter(noisy, size)) for size in (3, 7, 9, 21))


@pytest.fixture(scope="module")
def brain():
    return load_sample("brain1").pixels


def test_inpainting_converges_to_scikit_image(brain):
    patch = brain[130:190, 150:210]
    unknown = np.random.default_rng(0).random(patch.shape) < 0.5
    actual = denoising.inpaint(patch * ~unknown, unknown, steps=400)
    assert np.allclose(
        actual[8:-8, 8:-8], inpaint_biharmonic(patch, unknown)[8:-8, 8:-8], atol=2e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0.1, 0.5, 0.8])
def test_psnr_exceeds_the_median_by_8_db_and_only_extremes_change(brain, fraction):
    noisy = denoising.add_impulses(brain, fraction)
    result = remove_impulses(noisy)
    assert psnr(brain, result) > get_best_median_psnr(brain, noisy) + 8
    gray = (noisy > 0) & (noisy < 1)
    assert np.array_equal(result[gray], noisy[gray])


@pytest.mark.parametrize("salt", [0, 0.2, 0.5, 1])
def test_psnr_exceeds_the_median_at_any_salt_fraction(salt):
    clean = load_sample("healthy_brain").pixels
    noisy = denoising.add_impulses(clean, 0.4, salt=salt)
    assert psnr(clean, remove_impulses(noisy)) > get_best_median_psnr(clean, noisy) + 3


def test_text_at_the_image_edge_is_not_interpolated_as_a_border():
    clean = load_cohort("hannover")["21982772"].read_scan().pixels
    noisy = denoising.add_impulses(clean, 0.1)
    inpainted = denoising.inpaint(noisy, denoising.find_impulses(noisy))
    assert psnr(clean[:12], remove_impulses(noisy)[:12]) > psnr(clean[:12], inpainted[:12]) - 0.5


def test_border_stays_sharp():
    clean = np.tile(np.linspace(0.9, 0.4, 120), (90, 1))
    clean[:3] = 0.05
    assert np.abs(remove_impulses(denoising.add_impulses(clean, 0.3)) - clean)[:5].max() < 0.1


def test_band_boundaries_add_no_error():
    rows, cols = np.indices((400, 1500))
    smooth = 0.5 + 0.3 * np.sin(rows / 17) * np.cos(cols / 29)
    error = np.abs(remove_impulses(denoising.add_impulses(smooth, 0.3)) - smooth)
    assert error[4:-4, 4:-4].mean(axis=1).max() < 3e-4


@pytest.mark.slow
def test_real_radiographs_are_restored(data_dir):
    for case in list_cases(data_dir / "shenzhen")[:3]:
        clean = case.read_scan().pixels
        assert psnr(clean, remove_impulses(clean)) > 50
        assert psnr(clean, remove_impulses(denoising.add_impulses(clean, 0.5))) > 30


@pytest.mark.parametrize(
    "options", [{"steps": -1}, {"steps": 2.5}, {"unknown": np.zeros((2, 2), bool)}]
)
def test_invalid_inpainting_arguments_are_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        denoising.inpaint(np.full((4, 4), 0.5), **{"unknown": np.eye(4, dtype=bool), **options})
