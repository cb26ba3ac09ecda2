"""Training examples, and the curves of result tables."""

import io

import numpy as np
import pandas

from experiments.nodules import summarize_table
from lungkit.data import load_results
from lungkit.data.nodule_lists import TrueNodule
from lungkit.metrics.froc import froc
from lungkit.nodules.tables import LabeledCandidates, table_curve, table_outcomes

# As 0.1.0 wrote it: both methods' scores in one row, and a skipped case with its reason.
TABLE_0_1_0 = """\
case,patient,held_out,kind,row,col,mark_row,mark_col,mark_diameter,score,feature_score,\
likelihood,diameter,diameter_mm,subtlety,in_lung_fields,chance_10mm,chance_25mm,split,error
a,a,False,candidate,50,70,50,52,10,0.9,0.1,3.0,9,,,,,,unseen,
a,a,False,candidate,150,50,150,50,10,0.5,0.7,1.0,9,,,,,,unseen,
a,a,False,nodule,50,50,,,,,,,,12,3,1,0.01,0.05,unseen,
b,b,True,candidate,80,80,80,80,10,0.2,0.3,0.0,9,,,,,,unseen,
c,c,False,candidate,80,80,80,80,10,-1,-1,-2.0,9,,,,,,unseen,
c,c,False,nodule,200,200,,,,,,,,12,1,0,0.0,0.0,unseen,
d,d,False,,,,,,,,,,,,,,,,,cannot be read
"""


def test_only_the_nearest_candidate_is_a_nodule_and_its_neighbors_are_left_out():
    points, index = np.array([(0, 8), (0, 3), (0, 20), (0, 40), (200, 11)]), np.arange(5)
    nodules = [TrueNodule(0, 0), TrueNodule(200, 0)]
    features, labels = LabeledCandidates("a", points, index, index[:, None], nodules).examples()
    assert (features[:, 0].tolist(), labels.tolist()) == ([1, 3], [True, False])


def test_a_table_from_0_1_0_gives_curves():
    table = pandas.read_csv(io.StringIO(TABLE_0_1_0))
    assert froc(table_outcomes(table)).point_at(0.6) == (1, 0)
    assert froc(table_outcomes(table, "likelihood")).point_at(0) == (1, 1)
    assert froc(table_outcomes(table, "feature_score")).point_at(0.1) == (1, 1)
    assert froc(table_outcomes(table, "feature_score", 10)).sensitivity[-1] == 0
    assert table_curve(table).point_at(0) == (0.5, 1)
    assert "3 radiographs, 2 nodules" in summarize_table(table[table["error"].isna()])


def test_no_shipped_table_scores_a_model_on_its_training_patients():
    for name, count in (("jsrt", 115), ("nih", 77), ("jsrt_paper", 115), ("jsrt_with_ribs", 115)):
        table = load_results(f"nodules_{name}")
        assert set(table["split"]) <= {"cross-validated", "unseen"}
        assert (table["kind"] == "nodule").sum() == count
