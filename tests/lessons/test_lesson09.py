from dataclasses import replace

import nbformat
import numpy as np
import pytest
import torch

from lungkit.data import bundled_folder, load_results
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["09"]
FEW_CASES = replace(ASSIGNMENT, training=lambda: ASSIGNMENT.training()[::4])


def test_training_and_test_cohorts_share_no_patient():
    assert not set(ASSIGNMENT.training().patients) & set(ASSIGNMENT.cohort().patients)


@pytest.mark.slow
def test_reference_solution_passes_and_the_thresholds_match_measured_scores():
    baseline, passing, challenge = ASSIGNMENT.marks
    result = run_assignment(ASSIGNMENT, load_notebook_solution("my_unet"))
    assert not result.report.failures()
    assert result.score > passing + 0.02
    assert result.status == "right"
    assert 0 < baseline - np.mean([*result.report.scores("baseline").values()]) < 0.02
    scores = load_results("tumor_brain_t1c").set_index("case")
    scores = scores.loc[[case.name for case in ASSIGNMENT.cohort()]]
    assert result.score < challenge < scores.click_unet_dice.mean()


@pytest.mark.slow
def test_constant_mean_mask_does_not_pass():
    stack, outline_with = load_notebook_solution("stack"), load_notebook_solution("outline_with")

    def fit_mean_mask(cohort):
        mean_mask = stack(cohort)[:, 1:].mean(dim=0, keepdim=True)
        network = torch.nn.Module()
        network.forward = lambda crops: mean_mask
        return lambda image, point: outline_with(network, image, point)

    result = run_assignment(replace(ASSIGNMENT, parts=()), fit_mean_mask)
    assert not result.report.failures()
    assert result.reached < 2


def test_saved_network_loads_and_is_never_replaced(tmp_path):
    save, predict = load_notebook_solution("save_unet"), load_notebook_solution("predict")
    unet, path = save.__globals__["ClickUNet"], tmp_path / "network.npz"
    first, crops = unet(skips=False), torch.rand(2, 1, 48, 48)
    save(first, path)
    with pytest.raises(FileExistsError):
        save(unet(), path)
    assert torch.equal(
        predict(load_notebook_solution("load_unet")(path), crops), predict(first, crops)
    )


@pytest.mark.slow
def test_train_button_uses_the_edited_unet_class():
    notebook = nbformat.read(bundled_folder("notebooks") / "09_unet.ipynb", 4)
    sources = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    namespace = {"__name__": "__main__"}
    for source in sources:
        exec(source.replace("train_unet.run()", ""), namespace)
        if "train_unet" in namespace:
            break
    class_source = next(source for source in sources if "class UNet(" in source)
    exec(class_source.replace("nn.Conv2d(8, 1, 1)", "nn.Conv2d(8, 1, 3, padding=1)"), namespace)
    exec(next(source for source in sources if "class ClickUNet(" in source), namespace)
    namespace["train_unet"].controls["steps"].value = 100
    namespace["train_unet"].run()
    assert namespace["NETWORKS"]["section 4"].last.kernel_size == (3, 3)


@pytest.mark.parametrize("shape", [(16, 16), (50, 37)])
def test_plain_unet_returns_a_probability_per_pixel_at_any_size(shape):
    unet = load_notebook_solution("save_unet").__globals__["UNet"]
    probability = unet(in_channels=2)(torch.rand(2, 2, *shape))
    assert probability.shape == (2, 1, *shape)
    assert 0 < probability.min() < probability.max() < 1


WATERSHED = """
from scipy import ndimage as ndi
from skimage.segmentation import watershed

def run_watershed(image, point):
    rows, cols = np.indices(image.shape)
    distance = np.hypot(rows - point[0], cols - point[1])
    markers = np.where(distance <= 2, 2, distance > 35)
    return watershed(ndi.gaussian_gradient_magnitude(image, 1.5), markers) == 2
"""
TRAINING_LOOP = """
def my_unet(cohort):
    torch.manual_seed(1)
    network, examples = Network(), stack(cohort)
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    for step in range(STEP_COUNT):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / STEP_COUNT)
        crops, masks = augment(examples[torch.randint(len(examples), (8,))]).split(1, dim=1)
        loss = torch.stack(list(map(soft_dice_loss, network(crops), masks))).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return lambda image, point: RESULT
"""
TWO_LEVELS = """
def build_layer(in_channels, out_channels, stride=1):
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, 1)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU())

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = build_layer(3, 6), nn.Conv2d(12, 1, 3, padding=1)
        self.bottom = nn.Sequential(
            build_layer(6, 12, 2), build_layer(12, 16, 2), build_layer(16, 16), build_layer(16, 16),
            nn.ConvTranspose2d(16, 6, 4, 4),
        )

    def forward(self, crops):
        x = self.first(channels(crops))
        return self.last(torch.cat([SKIP * x, self.bottom(x)], dim=1)).sigmoid()
"""
RECURSIVE = """
class Level(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.layer = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.ELU())
        self.inner = Level(depth - 1) if depth else None

    def forward(self, x):
        if self.inner:
            coarse = self.inner(functional.avg_pool2d(x, 2))
            x = x + functional.interpolate(coarse, scale_factor=2, mode="bilinear")
        return self.layer(x)

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), Level(3), nn.Conv2d(8, 1, 1), nn.Sigmoid()
        )

    def forward(self, crops):
        return self.layers(channels(crops))
"""
LESSON_NETWORK = """
def my_unet(cohort):
    network = ClickUNet()
    train(network, stack(cohort), 3)
    return lambda image, point: outline_with(network, image, point)
"""


def build_cell(network, step_count, result="outline_with(network, image, point)", skip=1):
    loop = TRAINING_LOOP.replace("RESULT", result)
    return f"STEP_COUNT, SKIP = {step_count}, {skip}\n{WATERSHED}{network}{loop}"


@pytest.mark.slow
@pytest.mark.parametrize("network", [TWO_LEVELS, RECURSIVE], ids=["two levels", "recursive"])
def test_right_answer_in_another_style_has_all_parts(network):
    assert list_failed_parts(FEW_CASES, build_cell(network, 150)) == []


@pytest.mark.slow
def test_watershed_without_a_network_fails_all_parts():
    source = f"{WATERSHED}\ndef my_unet(cohort):\n    return run_watershed"
    assert list_failed_parts(FEW_CASES, source) == [0, 1, 2, 3]


@pytest.mark.slow
def test_watershed_beside_an_ignored_network_has_only_the_training_part():
    result = "[outline_with(network, image, point), run_watershed(image, point)][1]"
    assert list_failed_parts(FEW_CASES, build_cell(TWO_LEVELS, 2, result)) == [0, 1, 3]


@pytest.mark.slow
def test_network_without_a_skip_connection_is_no_unet():
    assert 1 in list_failed_parts(FEW_CASES, build_cell(TWO_LEVELS, 20, skip=0))


@pytest.mark.slow
def test_network_of_the_lesson_is_not_the_students_own():
    assert 2 in list_failed_parts(FEW_CASES, LESSON_NETWORK)
