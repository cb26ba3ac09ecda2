"""Model files: plain arrays and a JSON card in one `.npz` file, without pickle."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, fields
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, get_origin

import numpy as np
from numpy.typing import NDArray

from lungkit.data.files import bundled_folder, write_atomically

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 2**29  # uncompressed
TERMS = "For teaching and non-commercial use, not for diagnosis. The training data's terms apply."
_CARD_KEY = "__card__"
_RECORDED_CARDS: "ContextVar[list[ModelCard] | None]" = ContextVar("cards", default=None)

Built = TypeVar("Built")


class ModelError(ValueError):
    """A model file is missing, damaged, incomplete, or of another kind or a newer format."""


@dataclass(frozen=True)
class ModelCard:
    """A model's kind, training data, training command, terms of use and scores."""

    kind: str
    data: str
    command: str
    terms: str = TERMS
    scores: dict[str, Any] = field(default_factory=dict)
    patients: list[str] = field(default_factory=list, repr=False)
    settings: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, eq=False)
class Model:
    """A model's arrays and its card."""

    arrays: dict[str, NDArray[Any]] = field(repr=False)
    card: ModelCard

    def get_array(self, name: str, shape: tuple[int | None, ...]) -> NDArray[Any]:
        """Return the array `name` after validating its `shape`, in which None is any length."""
        actual = self.arrays[name].shape
        if len(actual) != len(shape) or any(
            expected not in (None, length) for expected, length in zip(shape, actual, strict=True)
        ):
            raise ValueError(f"{name} has shape {actual}, not {shape}")
        return self.arrays[name]


def save_model(path: str | PathLike[str], arrays: Mapping[str, Any], card: ModelCard) -> None:
    """Write a model; an interrupted write leaves an existing file unchanged."""
    contents = {**arrays, _CARD_KEY: np.array(json.dumps(asdict(card)))}
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **contents)


def load_model(kind: str, path: str | PathLike[str] | None = None) -> Model:
    """Read the shipped model of `kind`, or the retrained one at `path`; else raise ModelError."""
    model = _read_model(path := _get_model_path(kind, path))
    if model.card.kind != kind:
        raise ModelError(f"{path} is a model for {model.card.kind}, not for {kind}.")
    return model


def read_model_kind(path: str | PathLike[str]) -> str:
    """Return the `kind` on the card of the model file at `path`."""
    return _read_model(_get_model_path("", path), card_only=True).card.kind


def _read_model(path: Path, card_only: bool = False) -> Model:
    with _wrap_model_errors(path):
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            assert file.zip is not None
            if sum(member.file_size for member in file.zip.infolist()) > MAX_MODEL_BYTES:
                raise ModelError(f"{path} is over the limit of {MAX_MODEL_BYTES:,} bytes unpacked.")
            arrays = {name: file[name] for name in ([_CARD_KEY] if card_only else file)}
        card_fields = json.loads(arrays.pop(_CARD_KEY).item())
        if card_fields["format_version"] > FORMAT_VERSION:
            raise ModelError(f"{path} was made by a newer lungkit. Upgrade to open it.")
        model = Model(arrays, ModelCard(**card_fields))
        _validate_types(model)
    return model


def recall_model(
    kind: str, build: Callable[[Model], Built], path: str | PathLike[str] | None = None
) -> Built:
    """Return ``build(load_model(kind, path))``, cached until the file changes.

    `build` must read every array that the method needs, with `Model.get_array`. Any exception
    that it raises becomes a ModelError.
    """
    path = _get_model_path(kind, path).resolve()
    built: Built
    built, card = _build_model(kind, build, path, path.stat().st_mtime_ns)
    if (cards := _RECORDED_CARDS.get()) is not None:
        cards.append(card)
    return built


@contextmanager
def record_model_cards() -> Iterator[list[ModelCard]]:
    """Collect the card of each model that the block uses, to identify its training patients."""
    cards: list[ModelCard] = []
    token = _RECORDED_CARDS.set(cards)
    try:
        yield cards
    finally:
        _RECORDED_CARDS.reset(token)


@lru_cache(maxsize=8)
def _build_model(kind: str, build: Callable[[Model], Any], path: Path, _mtime_ns: int) -> Any:
    model = load_model(kind, path)
    with _wrap_model_errors(path):
        return build(model), model.card


def _get_model_path(kind: str, path: str | PathLike[str] | None) -> Path:
    if path is None:
        path = bundled_folder("data_samples") / "models" / f"{kind}.npz"
    if not isinstance(path, str | PathLike):
        raise ModelError(f"model must be the path of a model file or None, not {path!r}.")
    if not (path := Path(path).expanduser()).is_file():
        raise ModelError(f"There is no model file {path}.")
    return path


def _validate_types(model: Model) -> None:
    for entry in fields(model.card):
        expected: Any = get_origin(entry.type) or entry.type
        if not isinstance(getattr(model.card, entry.name), expected):
            raise TypeError(f"its card's {entry.name} is not a {expected.__name__}")
    if not all(isinstance(patient, str) for patient in model.card.patients):
        raise TypeError("its card's patients are not all strings")
    for name, array in model.arrays.items():
        if not isinstance(array, np.ndarray) or (array.dtype.kind == "f" and np.isnan(array).any()):
            raise TypeError(f"{name} is not an array, or holds NaN")


@contextmanager
def _wrap_model_errors(path: Path) -> Iterator[None]:
    """Convert the exceptions of zipfile, zlib, NumPy, json and torch to ModelError."""
    try:
        yield
    except (ModelError, ImportError):
        raise
    except PermissionError as error:
        raise ModelError(f"Cannot read {path}: permission denied.") from error
    except Exception as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        if "pickle" in cause:  # NumPy's message advises loading the file unsafely
            cause = "it is not an archive of plain arrays"
        message = f"{path} is damaged, or not a model made by `lungkit train`"
        raise ModelError(f"{message} ({cause[:200].rstrip('.')}).") from error
