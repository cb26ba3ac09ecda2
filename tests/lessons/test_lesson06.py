import numpy as np
import pytest
import torch

import lungkit as lk
from lungkit.data import load_results
from lungkit.teaching.assignments import run_assignment
from lungkit.teaching.exercises import load_assignments_by_lesson
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.parts import list_failed_parts

(ASSIGNMENT,) = load_assignments_by_lesson()["06"]

PYRAMID_METHOD = """
def split(image):
    high, pyramid = GAIN * remove_shading(image), []
    for _ in range(3):
        pyramid.append(pyramid_difference(high, block_means(high)))
        high = block_means(high)
    return [*pyramid, high]

def my_rib_remover(cohort):
    views = [read_view(case) for case in cohort]
    views = [(split(x), split(bone), ribs.feather(lungs) > 0.5) for x, bone, lungs in views]
    models = []
    for level in range(4):
        masks = [mask[:: 2**level, :: 2**level] for _, _, mask in views]
        patches = np.vstack([patches_at(view[0][level], m) for view, m in zip(views, masks)])
        targets = np.hstack([view[1][level][m] for view, m in zip(views, masks)])
        models.append(fit_level(patches, targets, level))

    def remove_ribs(radiograph):
        bone = join_levels([model(level) for model, level in zip(models, split(radiograph))])
        return soft_tissue_image(radiograph, bone / GAIN, {mask}, 1)

    return remove_ribs
"""
TORCH_EPOCH_LOOP = """
def fit_level(patches, targets, level):
    torch.manual_seed(level)
    patches, targets, network = torch.tensor(patches), torch.tensor(targets), new_network(32)
    optimizer = torch.optim.AdamW(network.parameters(), 0.005)
    for epoch in range(1 + 64_000 // len(patches)):
        for batch in torch.randperm(len(patches))[:30_000].split(200):
            nn.functional.mse_loss(network(patches[batch]).ravel(), targets[batch]).backward()
            optimizer.step()
            network.zero_grad()
    return lambda image: slide(network, image).detach().numpy()
"""
SCIKIT_LEARN_MLP = """
from sklearn.neural_network import MLPRegressor

def fit_level(patches, targets, level):
    stride = 1 + len(patches) // 15_000
    network = MLPRegressor(hidden_layer_sizes=[30], learning_rate_init=0.005, random_state=0)
    for _ in range(2 + 60_000 // len(patches)):
        network.partial_fit(patches[::stride], targets[::stride])
    return lambda image: network.predict(patches_at(image, image < np.inf)).reshape(image.shape)
"""
LINEAR_REGRESSION = """
def fit_level(patches, targets, level):
    weights = np.linalg.lstsq(patches[::5], targets[::5])[0].reshape(9, 9)
    return lambda image: ndi.correlate(image, weights, mode="constant")
"""
LESSON_LOOP = """
def fit_level(patches, targets, level):
    torch.manual_seed(level)
    network = new_network()
    train_network(network, torch.tensor(patches), torch.tensor(targets), steps=150)
    return lambda image: slide(network, image).detach().numpy()
"""
# It stands for the lesson's NETWORKS, which are trained before the assignment is.
PRETRAINED_NETWORKS = """
torch.manual_seed(0)
NETWORKS = [new_network() for _ in range(4)]

def fit_level(patches, targets, level):
    return lambda image: slide(NETWORKS[level], image).detach().numpy()
"""


def write_answer(fit_level, mask="ribs.feather(lk.segment_lungs(radiograph))"):
    return fit_level + PYRAMID_METHOD.format(mask=mask)


# Each student's cell, and the indices of the parts that it must fail.
SHORTCUTS = {
    "linear regression": (write_answer(LINEAR_REGRESSION), [3]),
    "the lesson's loop, and no lung mask": (write_answer(LESSON_LOOP, mask=1), [1, 4]),
    "the lesson's networks": (write_answer(PRETRAINED_NETWORKS), [0, 1, 2]),
    "mean bone image": (
        """
        def my_rib_remover(cohort):
            bone = np.mean([bone for _, bone, _ in map(read_view, cohort)], axis=0)
            return lambda radiograph: radiograph - bone
        """,
        [2, 3, 4],
    ),
    "identity": ("my_rib_remover = lambda cohort: lambda image: image", [0, 1, 2, 3, 4]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SHORTCUTS)
def test_shortcut_fails_its_parts(name):
    source, expected = SHORTCUTS[name]
    assert list_failed_parts(ASSIGNMENT, source) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "fit_level", [TORCH_EPOCH_LOOP, SCIKIT_LEARN_MLP], ids=["torch", "sklearn"]
)
def test_alternative_solution_passes(fit_level):
    function = load_notebook_solution(ASSIGNMENT.name, write_answer(fit_level))
    result = run_assignment(ASSIGNMENT, function, jobs=1)
    assert result.status == "right", str(result)


def test_training_and_test_views_are_disjoint():
    training, scored = (
        {case.name for case in part()} for part in (ASSIGNMENT.training, ASSIGNMENT.cohort)
    )
    assert training == {"turned_-09", "turned_+00", "turned_+09"}
    assert scored == {"turned_-03", "turned_+03"}


def test_the_marks_are_measured_scores():
    baseline, _, challenge = ASSIGNMENT.marks
    scores = load_results("ribs_ct_projections").set_index("case")
    scores = scores.loc[[case.name for case in ASSIGNMENT.cohort()]]
    assert 0 < baseline - scores.baseline_rib_removal.mean() < 0.02
    assert challenge == pytest.approx(scores.rib_removal.mean(), abs=0.01)


@pytest.mark.slow
def test_reference_solution_exceeds_the_pass_mark():
    result = run_assignment(ASSIGNMENT, load_notebook_solution("my_rib_remover"), jobs=1)
    assert not result.report.failures()
    assert result.score > ASSIGNMENT.marks[1] + 0.1
    assert result.status == "right", str(result)


@pytest.mark.slow
def test_subtracting_the_mean_bone_image_does_not_pass():
    read_view = load_notebook_solution("read_view")

    def fit_mean_bone_image(cohort):
        bone = np.mean([bone for _, bone, _ in map(read_view, cohort)], axis=0)
        return lambda image: image - bone

    result = run_assignment(ASSIGNMENT, fit_mean_bone_image, jobs=1)
    assert not result.report.failures()
    assert result.reached < 2


@pytest.mark.slow
def test_calling_lungkits_pyramid_or_network_reaches_no_mark():
    read_view, train_levels = (
        load_notebook_solution("read_view"),
        load_notebook_solution("train_levels"),
    )
    for solution in (
        lambda cohort: train_levels([read_view(cohort[0])]),
        lambda cohort: lambda image: lk.suppress_ribs(image),
    ):
        assert "ForbiddenCallError" in run_assignment(ASSIGNMENT, solution, jobs=1).verdict.advice


def test_sliding_the_network_is_equation_1_at_every_pixel():
    torch.manual_seed(0)
    network = load_notebook_solution("new_network")(5).requires_grad_(False)
    image = np.random.default_rng(0).normal(size=(12, 15))
    filters, biases, weights, constant = (each.numpy() for each in network.parameters())
    patch_to_pixel, padded = load_notebook_solution("patch_to_pixel"), np.pad(image, 4)
    expected = [
        patch_to_pixel(padded[r : r + 9, c : c + 9], filters.reshape(5, 9, 9), biases, weights[0])
        for r, c in np.ndindex(image.shape)
    ]
    outputs = load_notebook_solution("slide")(network, image).ravel()
    np.testing.assert_allclose(outputs, expected + constant, atol=1e-5)


@pytest.mark.slow
def test_a_joint_epoch_updates_the_network_of_every_level():
    torch.manual_seed(0)
    train_joint_epoch = load_notebook_solution("train_joint_epoch")
    networks = torch.nn.ModuleList(load_notebook_solution("new_network")() for _ in range(3))
    weights_before = [network[0].weight.clone() for network in networks]
    radiograph, bone = np.random.default_rng(0).random((2, 16, 16), np.float32)
    views = [(radiograph, bone, np.ones((16, 16), bool))]
    train_joint_epoch(networks, views, torch.optim.SGD(networks.parameters(), lr=0.001))
    for network, before in zip(networks, weights_before, strict=True):
        assert not torch.equal(network[0].weight, before)
