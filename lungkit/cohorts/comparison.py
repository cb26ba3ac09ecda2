"""Call each of several functions on one case, and score their predictions."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from math import nan
from typing import Any

from numpy.typing import NDArray

from lungkit.cohorts.clicks import find_next_click
from lungkit.cohorts.failures import Failure, call_or_default, try_call
from lungkit.cohorts.runner import Row
from lungkit.cohorts.tasks import LoadedCase, Task
from lungkit.data import Case, Scan, normalize_patient_id
from lungkit.data.models import record_model_cards

Function = Callable[..., Any]

BASELINE = "baseline"
CORRECTION_PARAMETERS = ("positive_points", "negative_points")
#: The task of lungkit's own methods, by the subpackage that defines them.
PACKAGE_TASKS = {
    "tumors": "masks",
    "lungs": "masks",
    "tissues": "tissues",
    "nodules": "nodules",
    "denoising": "denoise",
    "ribs": "ribs",
}


class MethodAdapter:
    """Calls a function with the image, and with those optional inputs that its signature names.

    Attributes
    ----------
    task : str or None
        The function's task, if it is one of lungkit's own methods.
    parameters : list of str
        Which of `point` and `spacing_mm` the function gets.
    takes_corrections : bool
        Whether it gets `positive_points` and `negative_points`.
    requires_click : bool
        Whether its `point` has no default value.
    """

    def __init__(self, name: str, function: Function, image_count: int = 1) -> None:
        if not callable(function):
            raise ValueError(
                f"Expected a function, got a {type(function).__name__}. "
                "Pass the function itself, without parentheses: lk.evaluate(mine, cohort)."
            )
        signature, names = _read_signature(function)
        self.function, self.task = function, get_package_task(function)
        self.parameters: list[str] = [name for name in ("point", "spacing_mm") if name in names]
        is_point_bound = "point" in getattr(function, "keywords", {})
        self.takes_corrections = names >= set(CORRECTION_PARAMETERS) and not is_point_bound
        self.requires_click = (
            "point" in names and signature.parameters["point"].default is signature.empty
        )
        try:
            signature.bind(*["image"] * image_count, **self.build_keywords(None, None, ()))
        except TypeError as error:
            raise ValueError(
                f"Cannot call {name}: {error}. It gets {image_count} image(s) and, if it names "
                "them, point and spacing_mm. Give any other parameter a default value."
            ) from None

    def count_clicks(self, available_count: int) -> int:
        """Return how many of `available_count` simulated clicks the function can take."""
        if self.takes_corrections:
            return available_count
        return min(available_count, 1) if "point" in self.parameters else 0

    def call(self, loaded: LoadedCase, corrections: Sequence = ()) -> Any:
        """Return the function's output for copies of the case's images, or its Failure.

        `corrections` holds the (point, is_positive) of each click after the first.
        """
        images = [image.copy() for image in (loaded.image, loaded.moving) if image is not None]
        if self.task and loaded.spacing_mm and len(set(loaded.spacing_mm)) > 1:
            # Some of lungkit's methods can learn of non-square pixels only from a Scan.
            images = [Scan(image, loaded.spacing_mm) for image in images]
        keywords = self.build_keywords(loaded.point, loaded.spacing_mm, corrections)
        return try_call(self.function, *images, **keywords)

    def build_keywords(self, point: Any, spacing_mm: Any, corrections: Sequence) -> Row:
        """Return the keyword arguments of the function."""
        values = {"point": point, "spacing_mm": spacing_mm}
        keywords: Row = {name: values[name] for name in self.parameters}
        if self.takes_corrections:
            if point is not None and "point" not in keywords:
                corrections = [(point, True), *corrections]
            for name, polarity in zip(CORRECTION_PARAMETERS, (True, False), strict=True):
                keywords[name] = [click for click, sign in corrections if sign == polarity]
        return keywords


@dataclass(frozen=True)
class CaseResult:
    """The scores and failures on one case, by function name."""

    case: Case
    scores: dict[str, Row]
    failures: dict[str, Failure]
    metric_failures: dict[str, Failure]  # by the name of the metric
    is_training_patient: bool  # of a model that one of the functions used


def get_package_task(function: Function) -> str | None:
    """Return the task of one of lungkit's own methods, or None for any other function."""
    module = str(getattr(getattr(function, "func", function), "__module__", None))
    return PACKAGE_TASKS.get(module.split(".")[1]) if module.startswith("lungkit.") else None


def evaluate_case(
    task: Task, methods: Mapping[str, MethodAdapter], metrics: Mapping[str, Function], case: Case
) -> tuple[CaseResult, dict[str, NDArray[Any]]]:
    """Return the result of one case, and the prediction that was scored for each function."""
    loaded = task.load_case(case)
    with record_model_cards() as cards:
        runs = {name: run_method(task, method, loaded) for name, method in methods.items()}
    baseline = task.predict_baseline(loaded)
    runs[BASELINE] = baseline, _merge_scores(task, [task.score_prediction(loaded, baseline)]), None
    training_ids = {normalize_patient_id(patient) for card in cards for patient in card.patients}
    result = CaseResult(case, {}, {}, {}, normalize_patient_id(case.patient) in training_ids)
    for name, (prediction, scores, failure) in runs.items():
        result.scores[name] = scores
        if failure:
            result.failures[name] = failure
        for key, metric in metrics.items():
            scores[key] = try_call(_compute_metric, metric, loaded, prediction)
            if isinstance(scores[key], Failure):
                result.metric_failures[key], scores[key] = scores[key], nan
    return result, {name: runs[name][0] for name in methods}


def run_method(
    task: Task, method: MethodAdapter, loaded: LoadedCase
) -> tuple[NDArray[Any], Row, Failure | None]:
    """Return the last prediction, its scores and any failure. Each click is another call."""
    corrections: list[tuple[tuple[int, ...], bool]] = []
    history = []
    while True:
        output = method.call(loaded, corrections)
        if callable(output):
            output = Failure("TypeError", "It returned a function.")
        if not isinstance(output, Failure):
            output = try_call(task.convert_prediction, loaded, output)
        failure = output if isinstance(output, Failure) else None
        prediction = task.predict_fallback(loaded) if failure else output
        history.append(task.score_prediction(loaded, prediction))
        is_finished = failure or len(history) >= method.count_clicks(task.click_count)
        if is_finished or not (correction := find_next_click(loaded.truth, prediction)):
            return prediction, _merge_scores(task, history), failure
        corrections.append(correction)


def _merge_scores(task: Task, history: list[Row]) -> Row:
    """Return the last scores and, for several clicks, the Dice after each number of clicks."""
    counts = range(1, task.click_count + 1) if task.click_count > 1 else ()
    return history[-1] | {f"dice_after_{count}": history[:count][-1]["dice"] for count in counts}


def _compute_metric(metric: Function, loaded: LoadedCase, prediction: NDArray[Any]) -> float:
    """Call `metric` on copies, and with `spacing_mm` if it names it."""
    keywords = (
        {"spacing_mm": loaded.spacing_mm} if "spacing_mm" in _read_signature(metric)[1] else {}
    )
    if None in keywords.values():
        raise ValueError(
            "The pixel spacing is unknown. Add a spacing_mm column to cases.csv or, for a result "
            "in pixels, pass functools.partial(metric, spacing_mm=1)."
        )
    return float(metric(deepcopy(loaded.truth), prediction.copy(), **keywords))


def _read_signature(function: Function) -> tuple[inspect.Signature, set[str]]:
    """Return the signature, and the names of the parameters that `partial` has not bound."""
    # A compiled function may have no signature. It gets only positional arguments.
    signature = call_or_default(inspect.signature(lambda *_: None), inspect.signature, function)
    return signature, signature.parameters.keys() - getattr(function, "keywords", {}).keys()
