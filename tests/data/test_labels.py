import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.image import imsave
from PIL import Image

from lungkit.data import ScanError, Volume, load_sample, read_mask, read_volume, write_nifti
from tests.data.helpers import COL_INDEX, COLS, DISC, ROW_INDEX, ROWS, WHITE
from tests.dicom_files import make_dicom, save

LABELS = (
    DISC + 0 + (np.hypot(ROW_INDEX - 40, COL_INDEX - 50) < 9) + 3 * (COL_INDEX + ROW_INDEX > 190)
).astype("u1")


def save_and_read_mask(tmp_path, picture, name="a.png", **options):
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture).save(
        tmp_path / name, **options
    )
    return read_mask(tmp_path / name)


@pytest.mark.parametrize("cmap", [None, "gray", "jet", "Reds", "hot", "tab10", "bwr"])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tiff"])
def test_imsave_color_maps_give_the_mask(tmp_path, cmap, suffix):
    imsave(path := tmp_path / f"a{suffix}", DISC, cmap=cmap)
    assert np.sum((read_mask(path) > 0) != DISC) <= (DISC.sum() / 20 if suffix == ".jpg" else 0)


def test_imsave_keeps_the_label_order(tmp_path):
    imsave(tmp_path / "a.png", LABELS)
    assert np.array_equal(read_mask(tmp_path / "a.png"), LABELS)


@pytest.mark.parametrize("suffix", [".png", ".gif", ".bmp", ".tif"])
@pytest.mark.parametrize(
    ("indexes", "palette"),
    [
        (~DISC, [255, 255, 255, 0, 0, 0]),
        (~DISC, [255, 0, 0, 0, 0, 0]),
        (DISC, [255, 255, 255, 255, 0, 0]),
        (DISC, [0, 0, 0, 128, 0, 0]),
    ],
)
def test_palette_order_does_not_change_the_mask(tmp_path, suffix, indexes, palette):
    picture = Image.fromarray(indexes.astype(np.uint8))
    picture.putpalette(palette)
    assert np.array_equal(save_and_read_mask(tmp_path, picture, f"a{suffix}") > 0, DISC)


def test_gif_keeps_labels_and_transparency(tmp_path):
    assert np.array_equal(save_and_read_mask(tmp_path, LABELS * 2, "a.gif"), LABELS * 2)
    assert np.array_equal(save_and_read_mask(tmp_path, DISC, "a.gif") > 0, DISC)
    assert np.array_equal(save_and_read_mask(tmp_path, WHITE, "a.gif", transparency=0) > 0, DISC)


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (255, 0, 0)])
@pytest.mark.parametrize("opacity", [255, 100])
def test_transparent_pixels_are_background(tmp_path, color, opacity):
    layer = np.dstack([np.full((*DISC.shape, 3), color), DISC * opacity]).astype(np.uint8)
    assert np.array_equal(save_and_read_mask(tmp_path, layer) > 0, DISC)


@pytest.mark.parametrize("method", ["BILINEAR", "BICUBIC", "LANCZOS", "BOX"])
@pytest.mark.parametrize("scale", [0.5, 0.7, 2, 4.3])
@pytest.mark.parametrize("form", ["gray", "red", "float", "deep"])
def test_interpolated_mask_keeps_its_area(tmp_path, method, scale, form):
    size = (round(128 * scale), round(96 * scale))
    values = {
        "gray": WHITE,
        "red": np.dstack([WHITE, 0 * WHITE, 0 * WHITE]),
        "float": DISC.astype(np.float32),
        "deep": DISC * np.uint16(65535),
    }[form]
    actual = save_and_read_mask(
        tmp_path, Image.fromarray(values).resize(size, Image.Resampling[method]), "a.tif"
    )
    assert len(np.unique(actual)) == 2
    assert np.mean(actual > 0) == pytest.approx(DISC.mean(), rel=0.04)


@pytest.mark.parametrize("quality", [60, 95])
def test_jpeg_artifacts_in_a_png_are_thresholded(tmp_path, quality):
    Image.fromarray(WHITE).save(tmp_path / "a.jpg", quality=quality)
    with Image.open(tmp_path / "a.jpg") as noisy:
        assert np.array_equal(save_and_read_mask(tmp_path, noisy), WHITE)


def test_foreground_may_cover_most_of_the_border(tmp_path):
    red = np.dstack([(ROW_INDEX > 20) * 255, 0 * ROW_INDEX, 0 * ROW_INDEX]).astype(np.uint8)
    assert np.array_equal(save_and_read_mask(tmp_path, red), ROW_INDEX > 20)
    empty = Image.new("P", (9, 9))
    empty.putpalette([255, 255, 255, 255, 0, 0])
    assert not save_and_read_mask(tmp_path, empty).any()


def test_large_labels_are_kept_and_interpolated_ones_raise(tmp_path):
    assert np.array_equal(save_and_read_mask(tmp_path, LABELS * 85), LABELS * 85)
    with pytest.raises(ScanError, match="blurred"):
        save_and_read_mask(tmp_path, Image.fromarray(LABELS * 85).resize((300, 225)))


@pytest.mark.parametrize("name", ["film", "brain1", "lung1"])
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".npy"])
def test_scan_as_mask_raises(tmp_path, name, suffix):
    pixels, path = load_sample(name).pixels[::2, ::2], tmp_path / f"a{suffix}"
    np.save(path, pixels) if suffix == ".npy" else imsave(path, pixels, cmap="gray")
    with pytest.raises(ScanError, match="like a scan"):
        read_mask(path)


@pytest.mark.parametrize("scale", [1 / 255, 1 / 3, 0.5, 1.0])
@pytest.mark.parametrize("stored", ["f4", "i2", "u1"])
def test_scaled_labels_become_integers(tmp_path, scale, stored):
    file = nibabel.Nifti1Image(LABELS.T * scale, np.diag([-1, -1, 1, 1]), dtype=stored)
    file.to_filename(tmp_path / "a.nii")
    assert np.array_equal(read_mask(tmp_path / "a.nii"), LABELS)


@pytest.mark.parametrize(
    "tags",
    [
        {"RescaleIntercept": -1024, "RescaleSlope": 1},
        {"RescaleIntercept": 0, "RescaleSlope": 1.2345},
        {"RescaleIntercept": -10.5, "RescaleSlope": 0.37},
        {"PixelPaddingValue": 0},
    ],
)
def test_rescale_of_a_dicom_mask_is_undone(tmp_path, tags):
    file = make_dicom(LABELS.astype(np.uint16), **tags)
    assert np.array_equal(read_mask(save(tmp_path / "a.dcm", file)), LABELS)


@pytest.mark.parametrize("count", [2, 3, 4, 5])
@pytest.mark.parametrize("top", [1, 255])
@pytest.mark.parametrize("writer", ["slicer", "last", ".nrrd", ".mha"])
def test_layers_are_merged_and_not_read_as_colors(tmp_path, count, top, writer):
    layers = np.zeros((3, 16, 20, count), np.uint8)
    for index in range(count):
        layers[:, 3:9, 1 + 3 * index : 5 + 3 * index, index] = top
    path = tmp_path / ("a.mha" if writer == ".mha" else "a.seg.nrrd")
    steps, none = np.diag([-1.0, -1, 2]).tolist(), [[np.nan] * 3]
    header = {"space": "right-anterior-superior", "kinds": ["list"] + ["domain"] * 3}
    if writer == "slicer":
        nrrd.write(str(path), layers.T, header | {"space directions": none + steps})
    elif writer == "last":
        header |= {"space directions": steps + none, "kinds": header["kinds"][::-1]}
        nrrd.write(str(path), layers.swapaxes(0, 2), header)
    else:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(layers, isVector=True), path)
    labels = read_volume(path).labels
    assert np.array_equal(labels > 0, layers.any(axis=-1))
    assert len(np.unique(labels)) > count
    assert np.array_equal(read_mask(path, volume=1), layers[1, ..., 1])


def test_one_hot_layers_give_their_index(tmp_path):
    layers = np.eye(4, dtype=np.uint8)[LABELS * (LABELS < 3)]
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(layers, isVector=True), tmp_path / "a.nrrd")
    assert np.array_equal(read_mask(tmp_path / "a.nrrd"), LABELS * (LABELS < 3))
    np.save(tmp_path / "a.npy", layers)
    assert np.array_equal(read_mask(tmp_path / "a.npy"), LABELS * (LABELS < 3))


def test_one_bit_full_and_empty_masks_are_kept(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DISC)
    assert np.array_equal(read_mask(tmp_path / "a.tif"), DISC)
    assert save_and_read_mask(tmp_path, WHITE | 255).all()
    assert not save_and_read_mask(tmp_path, WHITE & 0, "a.jpg").any()


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(arrays(np.uint8, st.tuples(st.integers(1, 4), *[st.integers(2, 9)] * 2)))
def test_written_labels_round_trip(tmp_path_factory, labels):
    path = tmp_path_factory.mktemp("round") / "a.nii"
    write_nifti(path, labels, Volume(labels))
    assert np.array_equal(read_volume(path).labels, labels)


def test_picture_modes_keep_the_labels(tmp_path):
    labels = (ROWS // 10).astype(np.uint8)
    indexed = Image.fromarray(labels)
    indexed.putpalette([0, 0, 0, 0, 0, 200, 0, 200, 0, 200, 0, 0])
    forms = {"gray": Image.fromarray(labels), "indexed": indexed}
    forms |= {"rgb": forms["gray"].convert("RGB"), "deep": Image.fromarray(labels.astype("u2"))}
    for name, picture in forms.items():
        picture.save(tmp_path / f"{name}.png")
        assert np.array_equal(read_mask(tmp_path / f"{name}.png"), labels), name
    indexed.convert("RGB").save(tmp_path / "painted.png")
    painted = read_mask(tmp_path / "painted.png")
    assert np.array_equal(painted > 0, labels > 0)
    assert len(np.unique(painted)) == 4
    disc = np.hypot(ROWS - 20, COLS - 25) < 11
    Image.fromarray(disc * np.uint8(255)).save(tmp_path / "lossy.jpg")
    assert np.array_equal(read_mask(tmp_path / "lossy.jpg") > 0, disc)


@pytest.mark.parametrize("labels", [(1, 2, 3), (-1, 0, 1), (85, 170, 250)])
@pytest.mark.parametrize("suffix", [".tif", ".npy"])
@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_labels_without_a_zero_border_stay_as_stored(tmp_path, labels, suffix, dtype):
    stored, path = np.array(labels, dtype)[LABELS % 3], tmp_path / f"a{suffix}"
    np.save(path, stored) if suffix == ".npy" else tifffile.imwrite(path, stored)
    assert np.array_equal(read_mask(path), stored)


def test_thin_labels_are_not_taken_for_blurred_edges(tmp_path):
    stored = WHITE.copy()
    stored[80, 5:120], stored[85, 5:120], stored[90, 5:120] = 50, 100, 150
    assert np.array_equal(save_and_read_mask(tmp_path, stored), stored)


@pytest.mark.parametrize(
    ("picture", "name"),
    [
        (255 - WHITE, "a.png"),
        (255 - WHITE, "a.jpg"),
        (255 - WHITE, "a.gif"),
        (~DISC, "a.png"),
        (np.dstack([255 - WHITE, 0 * WHITE, 0 * WHITE]), "a.png"),
    ],
)
def test_black_region_inside_a_bright_border_raises(tmp_path, picture, name):
    with pytest.raises(ScanError, match="ambiguous which is the background"):
        save_and_read_mask(tmp_path, picture, name)


def test_mostly_foreground_mask_is_not_inverted(tmp_path):
    expected = ~DISC
    assert np.array_equal(save_and_read_mask(tmp_path, expected.astype(np.uint8)), expected)
    indexed = Image.fromarray(expected.astype(np.uint8))
    indexed.putpalette([0, 0, 0, 255, 255, 255])
    assert np.array_equal(save_and_read_mask(tmp_path, indexed), expected)
    imsave(tmp_path / "a.png", expected)
    assert np.array_equal(read_mask(tmp_path / "a.png"), expected)
    for stored in (expected, 255 - WHITE):
        np.save(tmp_path / "a.npy", stored)
        assert np.array_equal(read_mask(tmp_path / "a.npy"), stored)


def test_two_valued_probability_map_raises(tmp_path):
    np.save(tmp_path / "a.npy", np.where(DISC, 0.9, 0.1))
    with pytest.raises(ScanError, match="probability map"):
        read_mask(tmp_path / "a.npy")


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.bmp", "a.gif"])
@pytest.mark.parametrize("mode", ["L", "1", "RGB", "quantized"])
@pytest.mark.parametrize("label", [1, 255])
@pytest.mark.parametrize("expected", [~DISC, COL_INDEX > 12], ids=["hole", "margin"])
def test_mostly_foreground_picture_is_kept_or_refused(tmp_path, name, mode, label, expected):
    picture = Image.fromarray(expected if mode == "1" else expected * np.uint8(label))
    picture = picture.convert("RGB").quantize(2) if mode == "quantized" else picture.convert(mode)
    if (label == 255 or mode == "1") and expected[:, 0].all():
        with pytest.raises(ScanError, match="8-bit grayscale PNG with the values 0 and 1"):
            save_and_read_mask(tmp_path, picture, name)
    else:
        assert np.array_equal(save_and_read_mask(tmp_path, picture, name) > 0, expected)


def test_mostly_foreground_viridis_jpeg_is_not_inverted(tmp_path):
    imsave(tmp_path / "a.jpg", ~DISC)
    with pytest.raises(ScanError, match="ambiguous which is the background"):
        read_mask(tmp_path / "a.jpg")


@pytest.mark.parametrize("cmap", ["jet", "Reds", "plasma", "tab10", "bwr", "magma"])
def test_mostly_foreground_mask_in_another_color_map_is_refused(tmp_path, cmap):
    imsave(tmp_path / "a.png", ~DISC, cmap=cmap)
    with pytest.raises(ScanError, match="either mostly foreground"):
        read_mask(tmp_path / "a.png")
