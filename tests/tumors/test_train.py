import numpy as np
import pytest
from PIL import Image

import lungkit as lk
from lungkit.cli import main
from lungkit.data import load_model
from lungkit.metrics import dice
from lungkit.tumors import load_weights
from lungkit.tumors.train import RankingProblem, fit_ranking
from tests.tumors.phantoms import make_disk, make_head


def test_ranking_weights_the_feature_that_predicts_the_reward():
    features = np.random.default_rng(0).random((50, 3, 6))
    weights = fit_ranking([RankingProblem(each, 1 - each[1]) for each in features], penalty=1e-3)
    assert weights[1] < -5 * np.abs(weights[[0, 2]]).max()


@pytest.mark.slow
def test_training_reports_a_bad_case_and_writes_a_usable_model(tmp_path, capsys):
    for name in "images", "masks":
        (tmp_path / name).mkdir()
    for index in range(10):  # case 0 has a mask of the wrong size, and case 1 is healthy
        truth = make_disk((96, 96), (36 + 2 * index, 60), 6 + index // 2) & (index != 1)
        Image.fromarray(make_head(truth, index)).save(tmp_path / f"images/{index}.png")
        mask = np.uint8(truth if index else truth[:, :71])
        Image.fromarray(mask).save(tmp_path / f"masks/{index}.png")
    model = tmp_path / "tumor.npz"
    assert main(["train", "tumor", str(tmp_path), "--out", str(model)]) == 1
    assert "Skipped 0" in capsys.readouterr().err
    expected = set(lk.load_cohort(tmp_path).where(held_out=False).patients) - {"0"}
    assert set(load_model("tumor", model).card.patients) == expected
    truth = make_disk((96, 96), (50, 35), 9)
    assert dice(truth, lk.segment_tumor(make_head(truth, 99), (50, 35), model=model)) > 0.8
    out_of_fold_weights = load_weights(model, without="1")
    assert not lk.segment_tumor(make_head(truth & False, 1), model=out_of_fold_weights).any()
