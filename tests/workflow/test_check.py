"""`kmmd.check`, and the test of new rows against a summary."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from people import people
from sklearn.metrics import r2_score, roc_auc_score

import kmmd
from kmmd.frames import schema
from kmmd.jobs.checking import job, task
from kmmd.jobs.workflow import population


def table(rows, seed):
    frame, pay = people(rows, seed)
    return frame.assign(hired=(pay > 0).astype(int))


def drift(old, new):
    columns = schema.infer(old)
    summary = population.summarise(columns, schema.as_matrix(columns, old))
    return population.drift(columns, summary, schema.as_matrix(columns, new))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    kmmd.hide(table(6000, 0), "hired", "sex", 0.1).save(path := tmp_path_factory.mktemp("hidden"))
    return path


def test_unchanged_rows_seldom_seem_to_have_moved():
    runs = [drift(people(400, 2 * i)[0], people(900, 2 * i + 1)[0]) for i in range(40)]
    assert sum(map(bool, runs)) <= 2
    assert 0.35 < np.mean([each.pvalue for each in runs]) < 0.65


def test_the_mmd_sees_what_no_single_column_shows():
    x = np.random.default_rng(0).normal(size=(2, 2000, 2))
    old, new = (pd.DataFrame(each, columns=["a", "b"]) for each in x)
    found = drift(old, new.assign(b=0.6 * new.a + 0.8 * new.b))
    assert found.found and found.pvalue < 0.001 and found.columns == []


def test_the_fine_kernel_sees_a_change_within_clusters_and_keeps_the_level():
    def clusters(seed, correlation=0.0):
        random = np.random.default_rng(seed)
        x = random.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 3000)
        return pd.DataFrame(x + 10 * random.integers(3, size=x.shape), columns=["a", "b"])

    found = drift(clusters(0), clusters(1, 0.85))
    assert found.found and found.columns == []
    assert (
        np.mean([drift(clusters(2 * i), clusters(2 * i + 1)).pvalue < 0.1 for i in range(40)]) < 0.2
    )


def test_rare_flags_in_few_new_rows_raise_no_more_false_alarms():
    random, columns = np.random.default_rng(0), [schema.Column(name) for name in "abcd"]
    found = []
    for old in 1.0 * (random.random((20, 200, 4)) < 0.01):
        summary, batches = population.summarise(columns, old), random.random((15, 20, 4)) < 0.01
        found += [population.drift(columns, summary, 1.0 * new).found for new in batches]
    assert np.mean(found) <= 0.02


def test_a_summary_has_no_kernel_under_which_rows_stand_alone():
    x, columns = np.random.default_rng(0).normal(size=(1000, 12)), [schema.Column("x")] * 12
    assert len(population.summarise(columns, x)["mean"]) == 1


def test_a_change_of_size_shows_in_a_sparse_column():
    random = np.random.default_rng(0)
    old, new = np.c_[random.uniform(500, 900, (2, 100)), np.zeros((2, 2900))]
    assert drift(pd.DataFrame({"bonus": old}), pd.DataFrame({"bonus": 100 * new})).columns


@pytest.mark.parametrize(
    "change",
    [
        {"past pay": lambda t: 100 * t["past pay"]},
        {"member": lambda t: 100 * t.member},
        {"Hours/week": lambda t: t["Hours/week"].where(t.index % 4 > 0)},
        {"town": lambda t: t.town.where(t.index % 20 > 0, "Paris")},
    ],
)
def test_the_column_that_moved_is_named(change):
    assert drift(people(2000)[0], people(2000, 1)[0].assign(**change)).columns == list(change)


def test_new_rows_of_the_same_population_pass(folder, tmp_path):
    new = table(5000, 1)
    result = kmmd.check(folder, new)
    assert result.verdict == "met" and not result.drift and "Verdict: met" in repr(result)
    model = kmmd.load(folder)
    assert result.metrics["accuracy"] == pytest.approx(model.score(new, new.hired))
    rates = pd.Series(model.predict(new)).groupby(new.sex).mean()
    assert result.metrics["parity_gap"] == pytest.approx(np.ptp(rates))
    result.save(tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text()) == result.metrics
    with pytest.raises(FileExistsError):
        result.save(folder)


def test_a_new_leak_is_missed(folder):
    new = table(5000, 1)
    new["past pay"] *= np.where(new.sex == "m", 20, 1)
    result = kmmd.check(folder, new)
    assert result.verdict == "missed" and result.drift.columns == ["past pay"]


def test_nothing_is_claimed_of_a_group_that_the_new_rows_lack(folder):
    new = table(3000, 1)
    for rows in (new.drop(columns="sex"), new.assign(sex=None), new[new.sex == "f"]):
        result = kmmd.check(folder, rows)
        assert result.verdict == "undecided" and "leak" not in result.metrics
        assert result.drift is not None and "accuracy" in result.metrics
    assert kmmd.check(folder, new.assign(sex=new.sex.replace("f", "x"))).verdict == "undecided"


def test_rows_past_the_limit_are_sampled_and_some_may_lack_a_label(folder, monkeypatch):
    monkeypatch.setattr(job, "MOST_CELLS", 0)
    monkeypatch.setattr(job, "_PIECE", 4000)
    new = table(14_000, 1).sort_values("sex")
    with pytest.warns(kmmd.MMDWarning, match="have no label"):
        found = kmmd.check(folder, new.assign(hired=new.hired.where(new.index % 2 > 0))).metrics
    assert (found["rows"], found["checked_rows"]) == (14_000, 10_000) and found["accuracy"] > 0.8
    assert found["by_group"]["sex"]["m"]["rows"] == pytest.approx(6000, abs=200)


def test_bad_input(folder):
    new = table(100, 1)
    with pytest.raises(ValueError, match="lacks the column 'job'"):
        kmmd.check(folder, new.drop(columns="job"))
    with pytest.raises(ValueError, match="must hold the model's classes"):
        kmmd.check(folder, new.assign(hired="yes"))
    with pytest.raises(ValueError, match="'outcome'"):
        kmmd.check(folder, new, label="outcome")


def test_the_target_is_the_users_and_never_the_certified_leak(tmp_path):
    frame, new = table(1500, 0), table(5000, 1)
    frame.loc[:5, "sex"] = "x"
    with pytest.warns(kmmd.MMDWarning):
        result = kmmd.hide(frame, "hired", "sex", 0.05)
    assert result.metrics["certified_leak"] == 1 and set(result.metrics["by_group"]["sex"]) == {
        *"fm"
    }
    result.save(tmp_path)
    new["past pay"] *= np.where(new.sex == "m", 1e6, 1e-6)
    checked = kmmd.check(tmp_path, new)
    assert (checked.verdict, checked.metrics["max_leak"]) == ("missed", 0.05)


def test_a_model_that_has_stopped_working_is_missed(folder):
    new = table(3000, 1)
    inverted = kmmd.check(folder, new.assign(hired=1 - new.hired))
    assert inverted.verdict == "missed" and "accuracy has fallen" in repr(inverted).split("\n")[0]
    unlabelled = kmmd.check(folder, new.drop(columns="hired"))
    shares = pd.Series(kmmd.load(folder).predict(new)).astype(str).value_counts(normalize=True)
    assert unlabelled.metrics["predictions"] == pytest.approx(shares.to_dict())
    assert f"{shares['1']:.1%}" in repr(unlabelled) and "Training rows" in repr(unlabelled)


def test_the_scores_and_their_errors_agree_with_a_simulation():
    random, found = np.random.default_rng(0), []
    for _ in range(1000):
        y, ones, units = random.random(400) < 0.3, np.ones(400), np.arange(400)
        scores = (y + random.normal(size=400)).round()
        classes = task._scores(SimpleNamespace(classes_=[0, 1]), y, scores > 0, scores, ones, units)
        numbers = task._scores(None, scores, 1.0 * y, y, ones, units)
        assert classes["auc"].value == pytest.approx(roc_auc_score(y, scores))
        assert numbers["r2"].value == pytest.approx(r2_score(scores, y))
        found.append([score[:2] for score in (classes | numbers).values()])
    values, errors = np.transpose(found)
    assert errors.mean(axis=1) == pytest.approx(values.std(axis=1), rel=0.1)


def test_the_share_flagged_must_be_near_the_rate_and_small_batches_are_not_missed(tmp_path):
    kmmd.hide(table(3000, 0), "hired", "sex", 0.2, rate=0.1).save(tmp_path)
    saved, new = job.Saved(tmp_path, None), table(3000, 1).drop(columns="hired")
    assert saved.check([new]).verdict == "met"
    flooded = saved.check([new.assign(**{"past pay": 1e3 * new["past pay"]})])
    assert flooded.verdict == "missed" and "The model flags" in flooded.reason
    batches = [new[start : start + size] for size in (10, 25) for start in range(0, 300, 25)]
    assert {saved.check([batch]).verdict for batch in batches} == {"undecided"}


def test_new_rows_are_cut_where_training_was(tmp_path):
    frame, new = (table(3000, seed).assign(age=np.arange(3000) % 60 + 18) for seed in (0, 1))
    kmmd.hide(frame.drop(columns="sex"), "hired", continuous="age", max_leak=1).save(tmp_path)
    assert kmmd.check(tmp_path, new).verdict == "met"
    young = kmmd.check(tmp_path, new[new.age < 55])
    assert young.verdict == "undecided" and "'over 62.5' of age" in young.reason


def test_a_skewed_label_neither_hides_a_fall_nor_feigns_one(tmp_path):
    def skewed(rows, seed):
        frame, pay = people(rows, seed)
        return frame.assign(pay=np.exp(0.6 * pay))

    kmmd.hide(skewed(2000, 0), "pay", "sex", 1, objective="regression").save(tmp_path)
    saved = job.Saved(tmp_path, None)
    for seed in range(1, 9):
        new = skewed(1500, seed)
        assert saved.check([new.assign(pay=new.pay / 100)]).verdict == "missed"
        assert saved.check([new[:60]]).verdict != "missed"
    assert saved.check([new.assign(pay=0.0)]).verdict == "undecided"


def test_no_figure_is_one_persons(folder):
    new = table(1000, 1)
    assert not {"predictions", "leak", "accuracy"} & kmmd.check(folder, new[:1]).metrics.keys()
    with pytest.warns(kmmd.MMDWarning, match="have no label"):
        assert "accuracy" not in kmmd.check(folder, new.assign(hired=new.hired[:1])).metrics
