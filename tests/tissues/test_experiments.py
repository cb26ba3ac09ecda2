import numpy as np
import pytest
from PIL import Image

import lungkit as lk
from experiments import tissue_paper_tables
from experiments import tissues as tissues_experiment
from lungkit.cohorts import load_cohort
from lungkit.data import list_cases
from lungkit.metrics.tissues import tissue_dice
from tests.tissues.phantom import PHANTOM, RADIUS, RINGS


@pytest.mark.slow
def test_experiments_score_tissue_masks_and_lesion_masks(tmp_path, monkeypatch):
    for directory, name, array in [
        ("images", "tissue", PHANTOM * 255),
        ("masks", "tissue", RINGS),
        ("images", "lesion", PHANTOM * 255),
        ("masks", "lesion", RADIUS < 5),
    ]:
        (tmp_path / directory).mkdir(exist_ok=True)
        Image.fromarray(array.astype("u1")).save(tmp_path / directory / f"{name}.png")
    table = tissues_experiment.score_cohort(load_cohort(tmp_path), jobs=1).set_index("case")
    assert table.dice_tlbo["tissue"] == table.dice_kmeans["tissue"] == 1
    assert table.lesion_dice["lesion"] == 0
    assert "dice_tlbo" in tissues_experiment.summarize_table(table)

    monkeypatch.setattr(tissue_paper_tables, "SIZES", (256,))
    monkeypatch.setattr(tissue_paper_tables, "NOISE_PERCENTS", (5,))
    table = tissue_paper_tables.score_cohort(load_cohort(tmp_path), jobs=1, slices=1, seeds=1)
    assert set(table.evaluations) == {0, tissue_paper_tables.BUDGET}
    assert table.psnr.to_numpy() == pytest.approx(10 * np.log10(255**2 / table.mse), abs=0.01)
    assert table[table.filtered].psnr.min() > table[~table.filtered].psnr.min()
    assert "Table 5" in tissue_paper_tables.summarize_table(table)


@pytest.mark.slow
def test_dice_exceeds_kmeans_on_real_slices(data_dir):
    gains = []
    for case in list_cases(data_dir / "brain_tissue")[::7]:
        tissues, truth = lk.cluster_tissues(case.read_scan(), 3), case.read_mask()
        kmeans = tissues_experiment.cluster_with_kmeans(tissues, same_features=False)
        gains.append(tissue_dice(truth, tissues.labels) - tissue_dice(truth, kmeans.labels))
    assert np.mean(gains) > 0.01
