"""A cohort: the cases of a labeled directory, and their splits by patient."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lungkit.data import (
    Case,
    Seed,
    bundled_folder,
    find_file,
    list_cases,
    normalize_patient_id,
    read_table,
)


@dataclass(frozen=True, repr=False)
class Cohort(Sequence[Case]):
    """Labeled cases. Index it by number or by a case's name, slice it, or loop over it.

    Examples
    --------
    >>> cohort = load_cohort("brain_t1c")
    >>> cohort.where(type="glioma")[:3]
    <cohort brain_t1c: 3 cases of 2 patients>
    >>> training, test = cohort.split(0.25)
    >>> set(training.patients) & set(test.patients)
    set()
    """

    folder: Path
    cases: tuple[Case, ...] = field(repr=False)

    @property
    def name(self) -> str:
        """The directory's name."""
        return self.folder.resolve().name

    @property
    def patients(self) -> list[str]:
        """The distinct patients, in order of appearance."""
        return list(dict.fromkeys(case.patient for case in self))

    @property
    def is_bundled(self) -> bool:
        """Whether it ships with lungkit."""
        return self.folder.parent == _get_bundled_directory()

    @property
    def knows_patients(self) -> bool:
        """False if `cases.csv` has a patient column, and leaves all of it empty."""
        table = find_file(self.folder, "cases.csv")
        is_blank = not any("patient" in case.info for case in self)
        return not (is_blank and table and "patient" in read_table(table, synonyms=True))

    def where(self, test: Callable[[Case], bool] | None = None, /, **values: Any) -> Self:
        """Return the cases that pass `test` and have these `values` in cases.csv or `held_out`."""
        if "patient" in values:
            spellings = {normalize_patient_id(patient): patient for patient in self.patients}
            values["patient"] = spellings.get(normalize_patient_id(str(values["patient"])))
        rows = [{**case.info, "patient": case.patient, "held_out": case.held_out} for case in self]
        columns = sorted({column for row in rows for column in row})
        if rows and (unknown := values.keys() - columns):
            raise ValueError(f"{self.name} has no {min(unknown)!r}. It has: {', '.join(columns)}.")
        matching = compress(self, (values.items() <= row.items() for row in rows))
        return self._with_cases(filter(test, matching))

    def sample(self, n_patients: int, *, rng: Seed = 0) -> Self:
        """Return all cases of `n_patients` randomly selected patients."""
        if not 0 < n_patients <= len(self.patients):
            raise ValueError(f"n_patients must be 1 to {len(self.patients)}, not {n_patients}.")
        selected = set(np.random.default_rng(rng).permutation(self.patients)[:n_patients])
        return self.where(lambda case: case.patient in selected)

    def split(self, test_share: float = 1 / 3, *, rng: Seed = 0) -> tuple[Self, Self]:
        """Return a training and a test cohort that have no patient in common."""
        self._require_known_patients()
        patient_count = len(self.patients)
        if not 0 < test_share < 1 or patient_count < 2:
            raise ValueError(
                "A split needs at least 2 patients and a test_share between 0 and 1, "
                f"not {patient_count} and {test_share}."
            )
        test_count = min(max(round(test_share * patient_count), 1), patient_count - 1)
        test = self.sample(test_count, rng=rng)
        test_patients = set(test.patients)
        return self.where(lambda case: case.patient not in test_patients), test

    def folds(self, count: int = 5, *, rng: Seed = 0) -> list[tuple[Self, Self]]:
        """Return `count` pairs of a training and a test cohort; each patient is tested once."""
        self._require_known_patients()
        folds = patient_folds([case.patient for case in self], count, rng=rng)
        return [
            (
                self._with_cases(compress(self, folds != fold)),
                self._with_cases(compress(self, folds == fold)),
            )
            for fold in range(count)
        ]

    def _require_known_patients(self) -> None:
        if not self.knows_patients:
            raise ValueError(
                f"{self.name} does not say which patient a case is from, so a split could put one "
                "patient on both sides. Score on it, but train on another cohort."
            )

    def _with_cases(self, cases: Iterable[Case]) -> Self:
        return replace(self, cases=tuple(cases))

    @overload
    def __getitem__(self, key: int | str) -> Case: ...
    @overload
    def __getitem__(self, key: slice) -> Self: ...
    def __getitem__(self, key: int | str | slice) -> Case | Self:
        if isinstance(key, str):
            return {case.name: case for case in self}[key]
        return self._with_cases(self.cases[key]) if isinstance(key, slice) else self.cases[key]

    def __len__(self) -> int:
        return len(self.cases)

    def __repr__(self) -> str:
        patients = f" of {len(self.patients)} patients" if self.knows_patients else ""
        return f"<cohort {self.name}: {len(self)} cases{patients}>"


def load_cohort(source: str | PathLike[str]) -> Cohort:
    """Open a bundled cohort by its name, or a labeled directory by its path.

    The bundled ones are "brain_t1c" and "lung_ct" (tumor masks), "brain_healthy", "hannover"
    (lung masks), "nih" (nodules), "brain_template" (tissues), "ct_projections" (ribs),
    "brain_t1c_types" (tumor types), and "chest_pairs" and "chest_warps" (registration). A directory
    of the same name in the working directory takes precedence. Pixels are read only when a case is
    used.

    Examples
    --------
    >>> case = load_cohort("brain_t1c")[0]
    >>> case.patient, case.info["type"], case.read_scan().pixels.shape, case.read_mask().shape
    ('p000', 'meningioma', (256, 256), (256, 256))
    """
    directory = Path(source).expanduser()
    if not directory.is_dir():
        if str(source) not in bundled_cohorts():
            names = ", ".join(bundled_cohorts())
            raise ValueError(
                f"There is no directory {directory}. The bundled cohorts are: {names}."
            )
        directory = _get_bundled_directory() / directory
    return Cohort(directory.absolute(), tuple(list_cases(directory.absolute())))


def bundled_cohorts() -> list[str]:
    """Return the names of the cohorts that ship with lungkit."""
    return sorted(path.parent.name for path in _get_bundled_directory().glob("*/cases.csv"))


def patient_folds(
    patients: Sequence[str], count: int, *, labels: ArrayLike | None = None, rng: Seed = 0
) -> NDArray[np.intp]:
    """Assign each case to a cross-validation fold, the same for all cases of a patient.

    Parameters
    ----------
    patients : sequence of str
        The patient of each case. Spellings such as "Ann" and "ANN" are one patient.
    count : int
        The number of folds.
    labels : array, optional
        The class of each case, to stratify the folds by.
    rng : int, Generator or None
        Shuffles the patients. With None they are not shuffled.

    Returns
    -------
    array of int
        The fold of each case, from 0 to ``count - 1``.

    Examples
    --------
    >>> folds = patient_folds(["ann", "bob", "ann", "cy"], 3).tolist()
    >>> folds[0] == folds[2], sorted(set(folds))
    (True, [0, 1, 2])
    """
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    spellings: dict[str, str] = {}
    patients = [spellings.setdefault(normalize_patient_id(str(each)), each) for each in patients]
    patient_count = len(spellings)
    if not 2 <= count <= patient_count:
        raise ValueError(f"count must be from 2 to the {patient_count} patients, not {count}.")
    if not isinstance(rng, int | np.integer | None):  # scikit-learn takes no Generator
        rng = int(np.random.default_rng(rng).integers(2**32))
    splitter_class = GroupKFold if labels is None else StratifiedGroupKFold
    splitter = splitter_class(count, shuffle=rng is not None, random_state=rng)
    folds = np.empty(len(patients), np.intp)
    for fold, (_, test_indices) in enumerate(splitter.split(patients, labels, patients)):
        folds[test_indices] = fold
    return folds


def _get_bundled_directory() -> Path:
    return bundled_folder("data_samples") / "cohorts"
