"""Exercises and assignment of lesson 09: training a U-Net."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import lungkit as lk
from lungkit.teaching import Answer, Assignment, Exercise, Part

Array = NDArray[Any]

LESSON_NETWORK_NAMES = ("build_block", "UNet", "ClickUNet", "take_step", "train")
PROBE_CASE_COUNT = 3
MAX_UNCHANGED_DICE = 0.7  # between the masks with and without the convolutions
RING_TRAINING_COUNT, RING_TEST_COUNT = 32, 8
MIN_RING_DICE = 0.75  # the bright core alone scores under 0.3


class _TrainingStopped(BaseException):
    """Ends a student's training early. It passes through ``except Exception``."""


def leaked_slices(training_patients: list[str], test_patients: list[str]) -> int:
    return sum(patient in training_patients for patient in test_patients)


def slide_kernel(image: Array, kernel: Array) -> Array:
    return np.asarray((sliding_window_view(image, kernel.shape) * kernel).sum(axis=(2, 3)))


def pool_by_max(features: Array) -> Array:
    return np.asarray(_split_blocks(features).max(axis=(1, 3)))


def soft_dice_loss(probability: Array, truth: Array) -> float:
    return float(1 - 2 * (probability * truth).sum() / (probability.sum() + truth.sum()))


def _split_blocks(features: Array) -> Array:
    return features.reshape(len(features) // 2, 2, -1, 2)


def _make_patient_inputs() -> list[tuple[Any, ...]]:
    return [
        (["ann", "bob", "bob", "bob"], ["bob", "cy", "bob", "dee", "eve"]),
        (["ann", "ann"], ["bob"]),
        (["ann", "bob", "cy"], ["cy", "ann", "ann", "ann", "dee"]),
        (["p10", "p2"], ["p1", "p10", "p20"]),
    ]


def _make_kernel_inputs() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([[0.0, 0, 1, 0], [0, 1, 2, 0], [0, 0, 1, 0]]), np.array([[-1.0, 0, 1]] * 3)
    return [small, *((rng.random((6, 8)), rng.normal(size=size)) for size in [(3, 3), (2, 4)])]


def _make_feature_inputs() -> list[tuple[Any, ...]]:
    small = np.array([[1.0, 3, 0, 2], [4, 2, 5, 1]])
    return [(small,), *((np.random.default_rng(0).normal(mean, 1, (6, 8)),) for mean in (0, -3))]


def _make_prediction_inputs() -> list[tuple[Any, ...]]:
    rng = np.random.default_rng(0)
    small = np.array([0.9, 0.6, 0.2, 0.1]), np.array([1.0, 1, 0, 0])
    return [small, (rng.random((5, 7)), (rng.random((5, 7)) > 0.7).astype(float))]


def _load_probes() -> list[tuple[Array, tuple[int, int]]]:
    """Return a few slices of different patients, each with its central click."""
    from lungkit.tumors import central_click  # slow to import

    cases = lk.load_cohort("brain_t1c").where(held_out=True)[::25][:PROBE_CASE_COUNT]
    return [(case.read_scan().pixels, central_click(case.read_mask())) for case in cases]


def _trace_convolutions(
    answer: Answer, probe: tuple[Array, tuple[int, int]], max_zeroed_width: float = 0
) -> tuple[Array | None, list[Any]]:
    """Segment `probe`, and zero the output of each convolution of at most `max_zeroed_width`.

    Returns the mask and the outputs of all convolutions. The mask is None if the method then
    raises, as one may that expects a nonempty mask.
    """
    from torch.overrides import TorchFunctionMode

    outputs = []

    class ConvolutionTracer(TorchFunctionMode):
        def __torch_function__(
            self, function: Callable[..., Any], _: Any, arguments: Any = (), keywords: Any = None
        ) -> Any:
            result = function(*arguments, **(keywords or {}))
            if getattr(function, "__name__", "") in ("conv2d", "conv_transpose2d"):
                result = result * (result.shape[-1] > max_zeroed_width)
                outputs.append(result.detach().clone())
            return result

    image, point = probe
    with suppress(*[Exception] if max_zeroed_width else []), ConvolutionTracer():
        return answer.method(image.copy(), point), outputs
    return None, outputs


def _uses_network(answer: Answer) -> bool:
    overlaps = []
    for probe in _load_probes():
        mask, outputs = _trace_convolutions(answer, probe)
        if mask is None or not outputs:
            return False
        ablated, _ = _trace_convolutions(answer, probe, np.inf)
        overlaps.append(0 if ablated is None else lk.metrics.dice(mask, ablated))
    return bool(np.mean(overlaps) < MAX_UNCHANGED_DICE)


def _has_skip_connection(answer: Answer) -> bool:
    """Cut the bottom of the U. The last convolution must change, yet still depend on the image."""
    probes = _load_probes()[:2]
    _, outputs = _trace_convolutions(answer, probes[0])
    if not outputs:
        return False
    bottom_width = min(output.shape[-1] for output in outputs)
    first, second = (_trace_convolutions(answer, probe, bottom_width)[1][-1] for probe in probes)
    return not first.equal(outputs[-1]) and not first.equal(second) and _uses_network(answer)


def _trains_own_network(answer: Answer) -> bool:
    """Start a training, and stop it once a gradient has flowed through `soft_dice_loss`."""
    gradients: list[Any] = []

    def compute_loss(probability: Any, truth: Any) -> Any:
        if gradients:  # not in the hook: an exception during backward can crash Windows' torch
            raise _TrainingStopped
        loss = 1 - 2 * (probability * truth).sum() / (probability.sum() + truth.sum())
        if getattr(loss, "requires_grad", False):
            loss.register_hook(gradients.append)
        return loss

    def refuse_call(*_: Any, **__: Any) -> None:
        raise ValueError(f"my_unet must not call any of {', '.join(LESSON_NETWORK_NAMES)}.")

    with ExitStack() as patches:
        patches.enter_context(answer.patch("soft_dice_loss", compute_loss))
        for name in LESSON_NETWORK_NAMES:
            patches.enter_context(answer.patch(name, refuse_call))
        with suppress(_TrainingStopped):
            answer(_load_training_cohort())
    return bool(gradients)


def _draw_ring_tumor(rng: np.random.Generator) -> tuple[Array, Array, tuple[int, int]]:
    """Return a slice with a bright core in a faint ring, the mask of both, and their center."""
    row, col = rng.integers(108, 148, 2).tolist()
    distance = np.hypot(*(np.indices((256, 256)) - np.reshape([row, col], (2, 1, 1))))
    radius = rng.uniform(14, 44)
    image = np.select([distance < rng.uniform(3, 6), distance < radius], [0.9, 0.4], 0.25)
    noisy = (image + rng.normal(0, 0.02, image.shape)).astype(np.float32)
    return noisy, distance < radius, (row, col)


def _learns_from_masks(answer: Answer) -> bool:
    from PIL import Image

    rng = np.random.default_rng(0)
    with TemporaryDirectory() as directory:
        for index in range(RING_TRAINING_COUNT):
            image, truth, _ = _draw_ring_tumor(rng)
            for role, pixels in {"images": image, "masks": truth}.items():
                Path(directory, role).mkdir(exist_ok=True)
                Image.fromarray(np.uint8(255 * pixels)).save(Path(directory, role, f"{index}.png"))
        method = answer(lk.load_cohort(directory))
    tumors = [_draw_ring_tumor(rng) for _ in range(RING_TEST_COUNT)]
    overlaps = [lk.metrics.dice(truth, method(image, point)) for image, truth, point in tumors]
    return bool(np.mean(overlaps) > MIN_RING_DICE)


def _load_training_cohort() -> Any:
    return lk.load_cohort("brain_t1c").where(held_out=False)


EXERCISES = [
    Exercise(
        leaked_slices,
        _make_patient_inputs,
        "Go through test_patients, and count each name that is also in training_patients.",
        {
            "That counts patients. A patient with two test slices leaks two.": (
                lambda training, test: len(set(training) & set(test))
            ),
            "That counts training slices. Count those of the test set.": (
                lambda training, test: leaked_slices(test, training)
            ),
            "Those are the slices that did not leak.": (
                lambda training, test: len(test) - leaked_slices(training, test)
            ),
        },
    ),
    Exercise(
        slide_kernel,
        _make_kernel_inputs,
        "For each position, cut out a patch of the kernel's shape, and sum patch * kernel.",
        {
            "The kernel is flipped, as in signal processing. A network lays it on as it is.": (
                lambda image, kernel: slide_kernel(image, np.flip(kernel))
            ),
            "Add the products up; do not take their mean.": (
                lambda image, kernel: slide_kernel(image, kernel) / kernel.size
            ),
            "The ReLU is a step of its own. Keep the negative values here.": (
                lambda image, kernel: np.maximum(slide_kernel(image, kernel), 0)
            ),
        },
    ),
    Exercise(
        pool_by_max,
        _make_feature_inputs,
        "features[::2, ::2] holds each block's top left value. Compare it with the other three.",
        {
            "That is each block's mean. Take its largest value.": (
                lambda features: _split_blocks(features).mean(axis=(1, 3))
            ),
            "That keeps each block's first value, whatever the others are.": (
                lambda features: features[::2, ::2]
            ),
        },
    ),
    Exercise(
        soft_dice_loss,
        _make_prediction_inputs,
        "The overlap is (probability * truth).sum(). A perfect prediction has a loss of 0.",
        {
            "That is the soft Dice. A loss must fall as it improves: subtract it from 1.": (
                lambda probability, truth: 1 - soft_dice_loss(probability, truth)
            ),
            "The overlap counts twice, as both sums below the line hold it.": (
                lambda probability, truth: (1 + soft_dice_loss(probability, truth)) / 2
            ),
            "Use the probabilities as they are. After a threshold there is no gradient.": (
                lambda probability, truth: soft_dice_loss(probability > 0.5, truth)
            ),
        },
    ),
]

ASSIGNMENTS = [
    Assignment(
        "my_unet",
        lambda: lk.load_cohort("brain_t1c").where(held_out=True),
        # A fixed disk scores 0.63, a small U-Net 0.71 to 0.75, and lungkit's own over 0.8.
        marks=(0.64, 0.68, 0.80),
        options={"task": "masks"},
        given=("central_click",),
        training=_load_training_cohort,
        parts=[
            Part(
                "The mask comes from a network.",
                _uses_network,
                "Return a function that calls outline_with on your trained network.",
                new_since="0.2.0",
            ),
            Part(
                "The network is a U-Net.",
                _has_skip_connection,
                "Pool, convolve, enlarge, and join or add the feature maps from before pooling.",
                new_since="0.2.0",
            ),
            Part(
                "It builds its own network, and trains it with soft_dice_loss.",
                _trains_own_network,
                "Inside my_unet, create a network of your own class and train it: compute the loss "
                "with soft_dice_loss, and call backward. A network trained earlier does not count.",
                new_since="0.2.0",
            ),
            Part(
                "It learns from the masks that it is given.",
                _learns_from_masks,
                "Create a new network in my_unet, and train it on stack(cohort) alone.",
                new_since="0.2.0",
            ),
        ],
    )
]
