"""`kmmd.hide`, `kmmd.load`, and the parts behind them that need no training."""

import re

import fakes
import numpy as np
import pandas as pd
import pytest
from people import people
from scipy import optimize, special

import kmmd
from kmmd import cli
from kmmd.evidence import gauge
from kmmd.evidence.assessment import Assessment
from kmmd.evidence.outputs import Outputs
from kmmd.evidence.rows import Rows
from kmmd.inputs.categories import Categories
from kmmd.tables import holdout
from kmmd.tables.borders import Solver
from kmmd.tables.holdout import Part
from kmmd.tables.tasks import Classes

MODEL = kmmd.InvariantClassifier("sex")


def test_the_borders_against_a_linear_program():
    """With three classes and chances that are true, the best accuracy at a leak is known."""
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 3))
    chances, member = special.softmax(2 * x, axis=1), special.expit(2 * x[:, 0])
    rows = np.repeat(np.arange(600), 50)
    groups = (np.arange(30_000) % 50 < (50 * member).round()[rows]).astype(int)
    member = np.bincount(rows, groups) / 50
    ordered = np.c_[1 - member, member][:, :: 1 if member.mean() <= 0.5 else -1]
    scores, judged = np.c_[chances, ordered][rows], Rows.read(groups, 30_000)
    solver = Solver(Classes(3, 0.0), scores, np.ones(30_000), 3, judged)
    cells = solver.cells_of(solver.solve(0.1, solver.unhidden()))

    lean = member / member.sum() - (1 - member) / np.sum(1 - member)
    differences = np.hstack([np.kron(lean, np.eye(3)), -np.eye(3)])
    best = optimize.linprog(
        np.r_[-chances.ravel() / 600, 0, 0, 0],
        np.vstack([differences, np.r_[np.zeros(1800), 1, 1, 1]]),
        [0, 0, 0, 0.1],
        np.hstack([np.kron(np.eye(600), np.ones(3)), np.zeros((600, 3))]),
        np.ones(600),
    )
    assert kmmd.certify(chances.argmax(axis=1)[rows], groups).worst.distance > 0.3
    assert kmmd.certify(cells, groups).worst.distance == pytest.approx(0.1, abs=0.01)
    assert chances[rows, cells].mean() == pytest.approx(-best.fun, abs=0.004)


def test_a_gap_refutes_what_the_cells_leave_open():
    groups, said = np.repeat([0, 1], [63, 115]), np.repeat([1, 0, 1, 0], [32, 31, 29, 86])
    codes, judged = 2 * said + np.arange(178) % 2, Rows.read(groups, 178)
    leak = gauge.check_cells(codes, judged).leak
    found = Assessment.of({}, leak, Outputs(Categories(said, [0, 1])), judged)
    verdict = found.judge(0.05, judged)
    assert (
        leak.low < 0.05 and verdict.outcome == "missed" and "parity gap is 0.256" in verdict.reason
    )


def test_copies_stay_on_one_side_and_count_once():
    frame, pay = people(500)
    again = np.random.default_rng(0).permutation(10_000) % 500
    with pytest.warns(kmmd.MMDWarning, match="9,500 of the 10,000 rows repeat"):
        training, held = holdout.set_aside(Part(frame.iloc[again], pay[again] > 0), MODEL, 0)
    assert not set(training.X.index) & set(held.X.index) and len(held.y) == 2000
    (stratum,) = holdout.TestRows.of(held, MODEL, np.array([False, True])).judged.strata
    assert stratum.independent.sum() == pytest.approx(100)


def test_training_rows_leave_the_test_rows_unless_rows_repeat_by_nature():
    frame, pay = people(1100)
    whole = Part(frame, pay > 0)
    parts = whole.take(np.arange(100, 1100)), whole.take(np.arange(1000))
    with pytest.warns(kmmd.MMDWarning, match="900 of the 1,000 test rows are copies"):
        assert holdout.without_training_rows(*parts, MODEL).X.index.min() == 1000
    coarse = [part._replace(X=part.X[["sex", "job", "town"]]) for part in parts]
    assert len(holdout.without_training_rows(*coarse, MODEL).y) == 1000


def test_ranking_with_a_curve_from_python(tmp_path):
    frame, pay = people(9000)
    table = frame.assign(bad=(pay > 3.3).astype(int), sex=frame.sex.replace("f", "<b>f$_$"))
    result = kmmd.hide(table, label="bad", hide=["sex"], objective="ranking", curve=[1])
    found, curve = result.metrics, result.curve.table
    assert found["plain_auc"] > found["auc"] > 0.9 and found["baseline"]["auc"] > 0.95
    assert found["target_met"] and found["plain_score_gap"] > 0.15 > found["score_gap"]
    assert found["leak_interval"][1] <= found["certified_leak"] == result.certificate.leak
    assert curve.max_leak.tolist() == [0.05, 1] and curve.score[0] == found["auc"]
    assert curve.leak[1] > 0.15 and result.audit.leak == pytest.approx(found["leak"])

    result.save(tmp_path / "out")
    loaded = kmmd.load(tmp_path / "out")
    np.testing.assert_array_equal(loaded.predict_proba(frame), result.model.predict_proba(frame))
    np.testing.assert_array_equal(loaded.predict(frame), result.model.predict(frame))
    page = re.sub(r'base64,[^"]+', "", (tmp_path / "out/report.html").read_text())
    assert fakes.metrics(tmp_path / "out") == found and "<b>" not in page and "&lt;b&gt;f" in page
    assert page.index("AUC") < page.index("Accuracy") and page.count(f"{found['auc']:.3f}") == 1


def test_regression_with_weights_and_units_from_the_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame, pay = people(900)
    frame.assign(pay=pay, w=1 + frame.member, home=np.arange(900) // 3).to_csv("t.csv", index=False)
    flags = "--label pay --hide sex --objective regression --weights w --units home --levels 6"
    assert cli.main(f"hide t.csv {flags} --max-leak 1 --output out".split()) == 0
    found = fakes.metrics(tmp_path / "out")
    assert found["r2"] > 0.7 and found["baseline"]["r2"] > 0.8
    assert (found["units"], found["weighted"], found["rows"]["test"]) == (60, True, 180)
    assert cli.main(["predict", "out", "t.csv", "--output", "p.csv"]) == 0
    scored = pd.read_csv("p.csv")
    assert list(scored) == ["prediction", "code_0"] and scored.prediction.nunique() == 6
    np.testing.assert_allclose(scored.prediction, kmmd.load("out").predict(frame))
