"""The classification task: each case's class is in a column of `cases.csv`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lungkit.cohorts.clicks import central_click
from lungkit.cohorts.cohort import Cohort
from lungkit.cohorts.runner import Row
from lungkit.cohorts.tasks import LoadedCase, Task
from lungkit.data import Case, Floats, find_file, read_table
from lungkit.metrics.arrays import to_array

PROBABILITY_TOLERANCE = 0.02  # of their sum, which allows for rounded probabilities


class ClassificationTask(Task):
    """Predict the column `label`. A prediction is the probability of each of `classes`."""

    baseline_name = "the most frequent class"
    score_column, score_label = "true_class_probability", "probability of the true class"

    def __init__(self, cohort: Cohort, label: str | None = None) -> None:
        path = find_file(cohort.folder, "cases.csv")
        table: Any = read_table(path, synonyms=True) if path else {}
        counts = Counter(case.info[label] for case in cohort if label in case.info)
        if label is None or not counts:
            columns = ", ".join(table) or "none"
            raise ValueError(f"label must name a column of cases.csv ({columns}), not {label!r}.")
        self.label, self.title = label, f"Classification by {label}"
        # A part of a cohort may lack a class that a function predicts.
        self.classes = sorted({*counts, *(table[label].dropna() if label in table else ())})
        self.most_frequent_class = max(counts, key=counts.__getitem__)
        self.click_count = int(any(case.has("masks") for case in cohort))
        self.measures = {"accuracy": "correct"}

    def load_case(self, case: Case) -> LoadedCase:
        if self.label not in case.info:
            raise ValueError(f"Its {self.label} is missing in cases.csv.")
        scan, mask = case.read_scan(), case.read_mask() > 0 if case.has("masks") else None
        point = central_click(mask) if mask is not None and mask.any() else None
        truth = case.info[self.label]
        return LoadedCase(case, scan.pixels, truth, scan.spacing_mm, point, mask)

    def convert_prediction(self, loaded: LoadedCase, output: Any) -> Floats:
        if not isinstance(output, Mapping):
            values = to_array(output).ravel().tolist()
            if len(values) not in (1, len(self.classes)):
                raise ValueError(
                    f"It returned {len(values)} values. Return a class, a dict of class to "
                    f"probability, or the probabilities of {self.classes} in that order."
                )
            is_class = len(values) == 1
            output = {values[0]: 1} if is_class else dict(zip(self.classes, values, strict=True))
        if unknown := [key for key in output if key not in self.classes]:
            raise ValueError(f"It returned {unknown[0]!r}, which is not one of {self.classes}.")
        result = np.array([float(to_array(output.get(key, 0))) for key in self.classes])
        if not (result.min() >= 0 and abs(result.sum() - 1) <= PROBABILITY_TOLERANCE):
            raise ValueError(f"It returned {result}, which are no probabilities that sum to 1.")
        return result

    def predict_fallback(self, loaded: LoadedCase) -> Floats:
        return np.zeros(len(self.classes))

    def predict_baseline(self, loaded: LoadedCase) -> Floats:
        return self.convert_prediction(loaded, self.most_frequent_class)

    def score_prediction(self, loaded: LoadedCase, prediction: Floats) -> Row:
        predicted = self.classes[prediction.argmax()] if prediction.any() else None
        class_index = self.classes.index(loaded.truth)
        names = (f"probability_{key}".removesuffix(".0") for key in self.classes)
        return {
            "predicted": predicted,
            "correct": float(predicted == loaded.truth),
            self.score_column: prediction[class_index],
            **dict(zip(names, prediction, strict=True)),
            "_class_index": class_index,
        }

    def aggregate_scores(self, scores: NDArray[Any]) -> dict[str, float]:
        counts = np.bincount(scores["_class_index"])
        correct_counts = np.bincount(scores["_class_index"], scores["correct"])[counts > 0]
        balanced_accuracy = float(np.mean(correct_counts / counts[counts > 0]))
        return super().aggregate_scores(scores) | {"balanced accuracy": balanced_accuracy}

    def get_picture_arguments(self, loaded: LoadedCase, prediction: NDArray[Any] | None) -> Row:
        scores = {} if prediction is None else self.score_prediction(loaded, prediction)
        row_count, column_count = loaded.image.shape
        return {
            "image": loaded.image,
            "outlines": {} if loaded.mask is None else {"true mask": loaded.mask},
            "texts": {
                str(scores.get("predicted", loaded.truth)): (row_count / 20, column_count / 2)
            },
        }
