"""Find the scans of a directory and the mask of each, without reading pixels.

One rule serves all layouts: a mask belongs to the image whose path is the same after
`normalize_name` has removed words such as "image" and "mask" from both.

1. `assign_roles` sorts the files into images, masks and others, by their directories' names.
2. `get_unique_names` names a case after each image.
3. `_match_images` finds the images to which each other file belongs.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from lungkit.data.files import find_file, list_entries
from lungkit.data.formats import DICOM_SUFFIXES, ScanError, is_dicom

_SCAN_SUFFIX = re.compile(
    r"\.(nii ?(\(\d+\))?\.gz|nii|nrrd|nhdr|mha|mhd|dcm|dicom|ima|img|png|jpe?g|tiff?|bmp|gif|npy)$",
    re.IGNORECASE,
)
_NON_SCAN_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".md", ".json", ".xml", ".xlsx", ".pdf", ".html", ".db", ".ini"),
    *(".hdr", ".raw", ".zraw", ".py", ".ipynb", ".npz", ".docx", ".yml", ".yaml", ".partial"),
    *(".cache", ".names", ".data", ".bval", ".bvec"),
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")  # also splits camelCase
_MASK_WORDS = {"mask", "label", "seg", "segmentation", "gt", "annotation", "truth"}
_IMAGE_WORDS = {"image", "img", "imaging", "volume", "scan"}
_SIDE_WORDS = {"left", "right", "lung"}
_VOC_WORDS = {"jpeg", "clas"}  # of JPEGImages and SegmentationClass; words lose a final "s"
# LabelMe, CVAT and Pascal VOC store previews, copies and instance masks beside the class masks.
_SECONDARY_MASK = re.compile(r"SegmentationClass\w|SegmentationObject|label_viz")
# The end of a name that distinguishes one patient's MR sequences, or a browser's "(1)".
_SEQUENCE = re.compile(r"(?i)[-_ .](0\d{3}|t1(ce?|n|gd|w)?|t2[wf]?|flair|adc|dwi|ct|\(\d+\))$")


class _Image(NamedTuple):
    """An image's case name, and the normalized directories above it, such as "val"."""

    name: str
    group: str


def pair_files(directory: Path) -> tuple[dict[str, dict[str, list[Path]]], dict[str, str]]:
    """Return each case's files by role, and its patient if the paths show one, by case name.

    A mask without an image is a case of its own.
    """
    paths_by_role, patients = assign_roles(directory), {}
    files: dict[str, dict[str, list[Path]]] = defaultdict(dict)
    index: dict[tuple[str, str], set[_Image]] = defaultdict(set)
    for path, name in get_unique_names(paths_by_role.pop("images"), directory).items():
        image, stem = _Image(name, _get_group(path, directory)), get_case_name(path.name)
        files[name].setdefault("images", []).append(path)
        index["name", normalize_name(stem)].add(image)
        index["group", image.group].add(image)
        if _SEQUENCE.search(stem):
            index["sequences", normalize_name(_SEQUENCE.sub("", stem))].add(image)
        parent = path.parent.name
        if image.group and parent in name and re.search(r"\d\d", parent):
            patients[name] = parent  # "TCGA_CS_4941" is a patient; "benign" is not

    for role, paths in paths_by_role.items():
        for path in paths:
            stem = get_case_name(path.name)
            names = _match_images(stem, _get_group(path, directory), index)
            if not names and role == "masks":
                names = ["_".join(path.relative_to(directory).parts) if stem in files else stem]
            for name in names:
                files[name].setdefault(role, []).append(path)
                if len(names) > 1:  # images that share a mask are of one patient
                    patients.setdefault(name, _SEQUENCE.sub("", names[0]))
    return files, patients


def _match_images(stem: str, group: str, index: dict[tuple[str, str], set[_Image]]) -> list[str]:
    """Return the case names of the images for the file `stem` in the directories `group`."""
    key, key_without_side = normalize_name(stem), normalize_name(stem, _SIDE_WORDS)
    images_in_group = index.get(("group", group), set()) if group else set()
    if group and not key_without_side:  # a file named only "mask" is for all images beside it
        return sorted(image.name for image in images_in_group)
    same_name = index.get(("name", key)) or index.get(("name", key_without_side))
    images = (
        same_name
        or index.get(("sequences", key))
        or index.get(("sequences", key_without_side), set())
    )
    if images_in_group or len({image.group for image in images}) > 1:
        images = {image for image in images if image.group == group}  # "val" stays in "val"
    if same_name and len(images) > 1:  # such as "a-1" and "a_1": only the exact name matches
        return [image.name for image in images if image.name == stem]
    return sorted(image.name for image in images)


def get_unique_names(paths: list[Path], directory: Path) -> dict[Path, str]:
    """Return each path's case name; a name that recurs gets its subdirectories as a prefix."""
    names = {path: get_case_name(path.name) for path in paths}
    parent_counts = Counter(name for name, _ in {(names[path], path.parent) for path in paths})
    for path, name in names.items():
        if parent_counts[name] > 1:
            parents = path.relative_to(directory).parts[:-1]
            names[path] = "_".join([*filter(normalize_name, parents), name])
    return names


def assign_roles(directory: Path) -> dict[str, list[Path]]:
    """Return the scans by role: "images", "masks", or the name of another subdirectory."""
    entries = list_entries(directory)
    subdirectories = {path.name.lower(): path for path in entries if path.is_dir()}
    scans = {name: list(_find_scans(path)) for name, path in subdirectories.items()}
    mask_names = {name for name, path in subdirectories.items() if has_mask_word(path.name)}
    image_names = {
        name for name, path in subdirectories.items() if _has_word(path.name, _IMAGE_WORDS)
    }
    image_names = {"images"} if "images" in scans else image_names - mask_names

    # Scans at the top level are the images, unless subdirectories are named for that role.
    images = [path for path in entries if _may_be_scan(path) and path.suffix.lower() != ".zip"]
    is_structured = "images" in scans or (image_names and mask_names - {"masks"})
    if is_structured or not any(get_scan_suffix(path.name) or is_dicom(path) for path in images):
        images = []
        for name in sorted(image_names or scans.keys() - mask_names - {"soft_tissue"}):
            paths, subdirectory = scans.pop(name), subdirectories[name]
            images += [subdirectory] if _is_series(subdirectory) else paths

    mask_names = {"masks"} if "masks" in mask_names else mask_names
    masks = [path for name in sorted(mask_names) for path in scans[name]]
    if not masks:  # then they are among the images, with a word for "mask" in their paths
        named = {path for path in images if has_mask_word(str(path.relative_to(directory)))}
        if len(named) < len(images):
            masks, images = sorted(named), sorted(set(images) - named)
    primary = [
        path for path in masks if not _SECONDARY_MASK.search(str(path.relative_to(directory)))
    ]
    return scans | {"images": images, "masks": primary or masks}


def _find_scans(directory: Path) -> Iterator[Path]:
    """Yield the scan files and the DICOM series' directories below `directory`."""
    for path in list_entries(directory):
        if _may_be_scan(path) or (path.is_dir() and _is_series(path)):
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _find_scans(path)


def _is_series(directory: Path) -> bool:
    """Return whether a subdirectory is one scan: it holds DICOM, and is not named for a role."""
    if not normalize_name(directory.name, _SIDE_WORDS):
        return False
    paths = list_entries(directory)
    if files := list(filter(_may_be_scan, paths)):
        return any(get_scan_suffix(f.name) in ("", *DICOM_SUFFIXES) and is_dicom(f) for f in files)
    children = [path for path in paths if path.is_dir() and not path.is_symlink()]
    return (directory / "DICOMDIR").exists() or (len(children) == 1 and _is_series(children[0]))


def _may_be_scan(path: Path) -> bool:
    name = path.name.lower()
    is_other = name.endswith(_NON_SCAN_SUFFIXES) or name in ("readme", "license", "dicomdir")
    return not is_other and not path.is_dir()


def _get_group(path: Path, directory: Path) -> str:
    """Return the normalized directories above `path`; empty if they name only its role."""
    parents = path.parts[len(directory.parts) : -1]
    return normalize_name(" ".join(parents), _SIDE_WORDS | _VOC_WORDS)


def find_left_and_right(paths: list[Path], directory: Path) -> list[Path]:
    """Return the left and the right lung's mask if `paths` has both, else an empty list."""
    if len(paths) == 1:
        parent = paths[0].parent
        name = parent.name.lower()
        opposite = (
            name.replace("left", "right") if "left" in name else name.replace("right", "left")
        )
        if opposite != name and find_file(parent.parent, opposite):
            raise ScanError(f"{paths[0]} is one side's mask, and the other side has none.")
    texts = {path: str(path.relative_to(directory)) for path in paths}
    lungs = [path for path in paths if _has_word(texts[path], {"lung"})] or paths  # not clavicles
    counts = [sum(_has_word(texts[path], {side}) for path in lungs) for side in ("left", "right")]
    return lungs if len(lungs) == 2 and counts == [1, 1] else []


def has_mask_word(text: str) -> bool:
    """Return whether `text` contains a word such as "mask", "labels" or "GT"."""
    return _has_word(text, _MASK_WORDS)


def _has_word(text: str, words: Set[str]) -> bool:
    return any(word.lower().removesuffix("s") in words for word in _WORD.findall(text))


def normalize_name(name: str, also_ignored: Set[str] = frozenset()) -> str:
    """Return the words of `name` in lower case, without those for "image" and "mask"."""
    ignored = _MASK_WORDS | _IMAGE_WORDS | also_ignored
    words = (word.lower() for word in _WORD.findall(name))
    return " ".join(word for word in words if word.removesuffix("s") not in ignored)


def get_scan_suffix(file_name: str) -> str:
    """Return a file's scan suffix in lower case, or an empty string."""
    return match[0].lower() if (match := _SCAN_SUFFIX.search(file_name)) else ""


def get_case_name(file_name: str) -> str:
    """Return a file's name without its scan suffix."""
    # macOS stores an accented letter in a file name as two code points, a spreadsheet as one.
    return normalize("NFC", _SCAN_SUFFIX.sub("", file_name.removesuffix(".zip")))
