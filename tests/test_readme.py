"""The README's figures are those of the shipped tables."""

import re
from pathlib import Path

import pandas

from lungkit.data import load_results
from lungkit.nodules.tables import table_curve

README = (Path(__file__).parents[1] / "README.md").read_text(encoding="utf-8")


def assert_row_states(start, *figures):
    """Each figure must stand in the row, in this order, rounded as the row rounds it."""
    row = re.search(rf"^\| \[?{re.escape(start)}.*?\|(.*)", README, re.MULTILINE)[1]
    stated = iter(re.findall(r"\d+\.\d+|(?<=\*)\d+", row))
    for figure in figures:
        rounded = (f"{figure:.{len(text.partition('.')[2])}f}" == text for text in stated)
        assert any(rounded), f"{figure} is not in its position in {row}"


def test_nodule_sensitivities_match_the_tables():
    tables = load_results("nodules_jsrt"), load_results("nodules_nih")
    curves = (
        table_curve(table, column) for column in ("score", "feature_score") for table in tables
    )
    assert_row_states("Nodules found", *(curve.sensitivity_at(0.5) for curve in curves))


def test_rib_removal_matches_the_table():
    assert_row_states("Rib removal", load_results("ribs_dual_energy").rib_removal.mean())


def test_lung_dice_matches_the_table():
    table = load_results("lungs_jsrt").query("held_out and change == 'none'")
    assert_row_states("Lung segmentation", *table[["unet", "threshold_svm", "mean_mask"]].mean())


def test_tumor_dice_matches_the_tables():
    names = "brain_t1c_large", "brain_flair_large", "lung_ct"
    tables = [load_results(f"tumor_{name}") for name in names]
    columns = "click_unet_dice", "click_watershed_dice"
    assert_row_states("Tumor segmentation", *(table[c].mean() for c in columns for table in tables))


def test_tissue_dice_and_denoising_gain_match_the_tables():
    tissues = load_results("tissues_brain_tissue")
    assert_row_states("Brain tissues", *tissues[["dice_tlbo", "dice_kmeans"]].mean())
    names = "brain_t1c", "brain_flair", "shenzhen"
    table = pandas.concat({name: load_results(f"denoise_{name}") for name in names}, names=["set"])
    means = table[table.held_out].groupby(["set", "noise"]).mean(numeric_only=True)
    gains = means.remove_impulses - means["median"]
    assert_row_states("Denoising", gains.min(), gains.max())
