from dataclasses import replace

import pytest

from lungkit.teaching.assignments import build_answer, check_part
from lungkit.teaching.exercises import load_questions
from tests.lessons.mutation import load_notebook_solution
from tests.lessons.weights import require_resnet_weights

ASSIGNMENT = load_questions()["my_classifier"]
TEMPLATE = """
def my_classifier(cohort):
    def compute_features(image, point):
        crop = crop_tumor(image, point)
        return {features}

    features = [
        compute_features(case.read_scan().pixels, central_click(case.read_mask()))
        for case in cohort
    ]
    classifier = make_pipeline(StandardScaler(), {classifier})
    classifier.fit(features, [case.info["type"] for case in cohort])
    return lambda image, point: classifier.{method}([compute_features(image, point)])[0]
"""
PYTORCH_ANSWER = """
def my_classifier(cohort):
    def embed(image, point):
        with torch.no_grad():
            maps = NETWORK(torch.tensor(crop_tumor(image, point, 80, 64))[None, None], 3)
        return torch.cat([each.mean(dim=(2, 3))[0] for each in maps[1:]])

    names = sorted({case.info["type"] for case in cohort})
    x = torch.stack([embed(c.read_scan().pixels, central_click(c.read_mask())) for c in cohort])
    y = torch.tensor([names.index(case.info["type"]) for case in cohort])
    mean, deviation = x.mean(dim=0), x.std(dim=0) + 1e-3
    torch.manual_seed(0)
    layer = nn.Linear(x.shape[1], 3)
    optimizer = torch.optim.SGD(layer.parameters(), 0.01)
    for _ in range(50):
        optimizer.zero_grad()
        functional.cross_entropy(layer((x - mean) / deviation), y).backward()
        optimizer.step()
    return lambda image, point: dict(
        zip(names, layer((embed(image, point) - mean) / deviation).softmax(dim=0))
    )
"""


def load_few_patients():
    training = ASSIGNMENT.training()
    names = "glioma", "meningioma", "pituitary"
    patients = {patient for name in names for patient in training.where(type=name).patients[:4]}
    return training.where(lambda case: case.patient in patients)


def format_answer(features, classifier="LogisticRegression(C=0.03)", method="predict_proba"):
    return TEMPLATE.format(features=features, classifier=classifier, method=method)


ANSWERS = {
    "the lesson's solution": ("", []),
    "a PyTorch layer": (PYTORCH_ANSWER, []),
    "texture, with the network's maps unused": (
        format_answer("extract_maps([crop], 1) and measure_texture(crop)"),
        [2],
    ),
    "the whole slice": (
        format_answer("pool_by_mean(extract_maps([resize(image, (64, 64))], 3)[-1])[0]"),
        [3],
    ),
    "the whole slice, scaled by the clicked pixel": (
        format_answer(
            "pool_by_mean(extract_maps([resize(image, (64, 64))], 3)[-1])[0] * (1 + image[point])"
        ),
        [3],
    ),
    "constant probabilities": (
        "my_classifier = lambda cohort: lambda image, point: [0.4, 0.3, 0.3]",
        [0, 1, 2, 3],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ANSWERS)
def test_only_transfer_learning_on_a_crop_passes_all_parts(name):
    weights_path = require_resnet_weights()
    source, expected = ANSWERS[name]
    function = load_notebook_solution("my_classifier", source)
    function.__globals__["NETWORK"] = function.__globals__["load_resnet"](weights_path)
    answer = build_answer(replace(ASSIGNMENT, training=load_few_patients), function)
    verdicts = [check_part(part, answer) for part in ASSIGNMENT.parts]
    assert [index for index, each in enumerate(verdicts) if each.status != "right"] == expected


def test_training_and_test_cohorts_have_different_patients():
    assert set(ASSIGNMENT.training().patients).isdisjoint(ASSIGNMENT.cohort().patients)


@pytest.mark.slow
def test_local_weights_are_preferred_and_a_failed_download_names_the_remedy(tmp_path):
    def fail_to_download(*_):
        raise ConnectionError

    find_weights = load_notebook_solution("find_weights")
    find_weights.__globals__.update(
        try_to_load_from_cache=lambda *_: None, hf_hub_download=fail_to_download
    )
    path = tmp_path / "resnet18.safetensors"
    with pytest.raises(OSError, match="set WEIGHTS_PATH"):
        find_weights(path)
    path.touch()
    assert find_weights(path) == path
