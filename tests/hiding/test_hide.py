"""`kmmd.hide`, `kmmd.load`, and the parts behind them that need no training."""

import pickle
import re

import fakes
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import tensorflow_only
from people import people
from scipy import optimize, special

import kmmd
from kmmd import cli
from kmmd.evidence.rows import Rows
from kmmd.jobs.hiding.assessment import Assessment, Predictions
from kmmd.jobs.hiding.borders import Solver
from kmmd.jobs.hiding.tasks import Classes

pytestmark = pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")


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
    cells = solver.cells_of(solver.solve(np.array([0.1]), solver.unhidden()))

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
    codes, rows = 2 * said + np.arange(178) % 2, Rows.read(groups, 178)
    assessment = Assessment.of(Predictions(np.eye(2)[said], [0, 1], None, codes[:, None]), rows, 1)
    verdict = assessment.judge(0.05, rows)
    assert assessment.leak.low < 0.05 and verdict.verdict == "missed"
    assert "parity gap is 0.256" in verdict.reason


def table(rows, seed=0):
    frame, pay = people(rows, seed)
    return frame.assign(hired=np.where(pay > 0.5, "hired", "rejected"))


def test_too_few_rows_do_not_pass():
    result = kmmd.hide(table(400), "hired", "sex", objective="ranking")
    assert result.verdict != "met" and not result.metrics["target_met"]
    assert result.reason == result.metrics["reason"] and result.reason in repr(result)


def test_a_group_that_the_test_rows_lack_is_named():
    frame, test = table(600), table(3000, 1)
    frame.loc[:11, "sex"] = "x"
    result = kmmd.hide(frame, "hired", "sex", 1, test=test, positive="REJECTED")
    assert result.verdict == "undecided" and "'x' of sex" in result.reason
    rates = [own["selection_rate"] for own in result.metrics["by_group"]["sex"].values()]
    is_rejected = pd.Series(result.model.predict(test) == "rejected").groupby(test.sex).mean()
    np.testing.assert_allclose(rates, is_rejected)
    assert result.metrics["parity_ratio"] == pytest.approx(min(rates) / max(rates))


def test_a_model_that_decides_the_same_for_all_is_missed():
    frame = table(600).assign(hired=np.random.default_rng(0).random(600) < 0.05)
    result = kmmd.hide(frame[["sex", "member", "hired"]], "hired", "sex", 1)
    assert (result.verdict, result.model.verdict_) == ("missed", "missed")
    assert "constant" in result.reason and "`rate`" in result.metrics["warnings"][-1]


def test_equal_false_positive_rates_with_the_group_known_in_few_rows():
    def draw(rows, seed):
        random = np.random.default_rng(seed)
        male, y = random.random(rows) < 0.5, random.random(rows) < 0.4
        frame = pd.DataFrame({"score": random.normal(size=rows) + 2 * y + male, "y": y})
        return frame.assign(
            height=random.normal(size=rows) + 3 * male, sex=np.where(male, "m", "f")
        )

    frame, new = draw(12_000, 0), draw(40_000, 1)
    # Among those who are not hired, one group is hard to tell from those who are.
    for each in (frame, new):
        each["score"] += np.where(~each.y & (each.sex == "m"), 0.8, 0)
    frame["sex"] = frame.sex.where(frame.index % 4 == 0)
    result = kmmd.hide(frame, "y", "sex", 0.05, within_class=[False], test=new)
    rates = pd.Series(result.model.predict(new)).groupby([new.y, new.sex]).mean().unstack()
    false_gap, true_gap = (rates.m - rates.f).abs()
    assert result.metrics["plain_odds_gap"] > 0.1 and false_gap < 0.05 and true_gap > 0.15
    assert result.metrics["odds_gap"] == pytest.approx(false_gap)
    assert result.metrics["within_class"] == [False] and result.metrics["accuracy"] > 0.72
    assert "whose group is known" in result.certificate.assumes


@tensorflow_only
def test_a_stated_share_is_flagged_by_the_code_alone(tmp_path):
    frame, new = table(6000), table(20_000, 1)
    result = kmmd.hide(frame, "hired", "sex", 0.04, rate=0.2, positive="hired", test=new)
    is_flagged = pd.Series(result.model.predict(new.drop(columns="sex")) == "hired")
    assert np.mean(result.model.predict(frame) == "hired") == pytest.approx(0.2, abs=0.001)
    assert is_flagged.mean() == pytest.approx(result.metrics["flagged"])
    assert is_flagged.mean() == pytest.approx(0.2, abs=0.025)  # 6000 rows fix it to about 0.006
    assert np.ptp(is_flagged.groupby(new.sex).mean()) < 0.04 < result.metrics["plain_parity_gap"]
    assert (new.hired[is_flagged] == "hired").mean() == pytest.approx(result.metrics["precision"])
    assert is_flagged.groupby(result.model.transform(new)[:, 0]).nunique().max() == 1
    result.save(tmp_path)
    loaded, some = kmmd.load(tmp_path), new[:40].drop(columns=["sex", "hired"])
    assert [loaded.predict(some[i : i + 1])[0] == "hired" for i in range(40)] == [*is_flagged[:40]]
    raw = {
        name: x.to_numpy("float32")
        if x.dtype.kind in "fb"
        else x.astype(object).fillna("").tolist()
        for name, x in some.items()
    }
    served = tf.saved_model.load(tmp_path / "saved_model")
    flagged = served.flagged({name: tf.constant(x) for name, x in raw.items()})
    np.testing.assert_array_equal(flagged, is_flagged[:40])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 1.5}, "above 0 and below 1"),
        ({"rate": 0}, "above 0 and below 1"),
        ({"rate": 0.1, "objective": "ranking"}, "cannot go with"),
        ({"within_class": ["fired"]}, "among 'hired', 'rejected'. Received: 'fired'"),
        ({"positive": "yes"}, "`positive` must name"),
        ({"hide": "rare"}, "'rare' is known in too few rows"),
    ],
)
def test_bad_options(options, message):
    frame = table(500).assign(rare=lambda t: t.sex.where(t.index < 30))
    with pytest.raises(ValueError, match=message):
        kmmd.hide(frame, "hired", **{"hide": "sex", **options})


def test_ranking_with_a_curve_from_python(tmp_path):
    frame, pay = people(20_000)
    table = frame.assign(bad=(pay > 3.3).astype(int), sex=frame.sex.replace("f", "<b>f$_$"))
    result = kmmd.hide(
        table[:9000], "bad", ["sex"], objective="ranking", curve=[1], test=table[9000:]
    )
    found, curve = result.metrics, result.curve.table
    assert found["plain_auc"] > found["auc"] > 0.9 and found["baseline"]["auc"] > 0.95
    assert found["target_met"] and found["plain_score_gap"] > 0.15 > found["score_gap"]
    assert found["leak_interval"][1] <= found["certified_leak"] == result.certificate.leak
    assert curve.max_leak.tolist() == [0.05, 1] and curve.score[0] == found["auc"]
    assert curve.leak[1] > 0.15 and result.audit.leak == pytest.approx(found["leak"])

    result.save(tmp_path / "out")
    copy = pickle.loads(pickle.dumps(result))
    assert copy.metrics == found and copy.curve.table.equals(curve) and repr(copy) == repr(result)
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
