import re
import sys
import warnings

import numpy as np
import pytest
import reference

import kmmd
from kmmd import cli
from kmmd.evidence import arrays
from kmmd.evidence.audit import attackers, threads

RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=(450, 5))
GROUPS, LABELS = RANDOM.choice(3, 450, p=[0.6, 0.25, 0.15]), RANDOM.integers(0, 2, 450)


def test_no_leak():
    result = kmmd.audit(NOISE + 3 * LABELS[:, None], GROUPS, labels=LABELS)
    assert result.chance == pytest.approx(1 / 3) and result.pvalue > 0.05
    assert result.probes.linear.low < result.chance < result.probes.linear.high
    assert result.task.linear.score > 0.98 and not result.warnings
    assert "No leak" in result.summary


def test_values_against_the_reference():
    kernel, h = kmmd.kernels.Gaussian(3.0), NOISE + (GROUPS == 2)[:, None]
    result = kmmd.audit(h * [1, 100, 1, 1, 1], np.array(["a", "b", "c"])[GROUPS], kernel=kernel)
    h = arrays.standardized(h)
    assert result.mmd == pytest.approx(reference.group_mmd(h, GROUPS, kernel, "unbiased"), 1e-3)
    pair = reference.mmd(h[GROUPS == 0], h[GROUPS == 2], kernel, "unbiased")
    assert result.pair_mmd["a", "c"] == pytest.approx(pair, 1e-3)
    assert max(result.group_mmd, key=result.group_mmd.get) == "c" and result.pvalue == 0.001
    k = reference.gram(h.astype(float), kernel, None)
    own = (k[:, GROUPS == 2].sum(1) - 1) / (np.sum(GROUPS == 2) - 1)
    witness = np.where(GROUPS == 2, own - k[:, GROUPS != 2].mean(1), -np.inf)
    assert result.witnesses[0] == ("c", witness.argmax(), pytest.approx(witness.max(), 1e-3))


def test_a_leak_that_only_the_rbf_probe_and_the_classes_show():
    h = NOISE.copy()
    h[:, 0] += 5 * ((GROUPS == 0) ^ (LABELS == 1))
    h[:, 1] += 5 * LABELS
    result = kmmd.audit(h, GROUPS == 0, labels=LABELS)
    assert result.linear_probe < 0.6 and result.rbf_probe > 0.9
    assert all(found.linear.score > 0.9 for found in result.within_class.values())


def test_collapse_is_not_invariance():
    result = kmmd.audit(np.zeros((450, 4)), GROUPS)
    assert (
        result.collapsed and "collapsed" in result.summary and "collapsed" in result._repr_html_()
    )


def test_uneven_labels_must_cost_accuracy():
    groups, labels = np.repeat([0, 1], 200), np.repeat([0, 1, 0, 1], [160, 40, 40, 160])
    result = kmmd.audit(NOISE[:400], groups, labels=labels)
    assert result.accuracy_cost == pytest.approx(0.3)  # half of the rows, times a distance of 0.6
    assert "at least 30.0%" in result.warnings[0]


def test_many_groups_subsampling_and_names_as_text(tmp_path):
    names = np.array([f"<script>$\\bad{i}$" for i in range(30)] + ["lone"])
    ids = np.r_[30, np.arange(1499) % 30]
    result = kmmd.audit(
        np.random.default_rng(1).normal(size=(1500, 3)) + ids[:, None], names[ids], max_rows=600
    )
    result.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert result.pvalue < 0.01 and len(result.pair_mmd) == 435 and result.probes.rows <= 600
    assert "at most 600 of the 1,499 rows" in page and "1 group(s) of under 3 rows" in page
    assert "<script" not in page and "&lt;script&gt;" in page
    text = re.sub(r'"data:image/png;base64,[\w+/=]+"', "", page)
    assert "Made with kmmd" in text and not re.search(r"//|href=|src=[^>]", text)


def test_bad_input():
    broken = NOISE.copy()
    broken[31] = np.nan
    with pytest.raises(ValueError, match=r"`features`.*nan in row 31"):
        kmmd.audit(broken, GROUPS)
    assert (
        sum(kmmd.audit(broken, np.where(np.arange(450) == 31, np.nan, GROUPS)).sizes.values())
        == 449
    )
    with pytest.raises(ValueError, match="at least two groups"):
        kmmd.audit(NOISE, np.zeros(450))
    with pytest.raises(ValueError, match=r"`labels`.*450 rows.*449"):
        kmmd.audit(NOISE, GROUPS, labels=LABELS[1:])


def test_command(tmp_path, capsys):
    path = tmp_path / "features.npz"
    np.savez(path, Features=NOISE + GROUPS[:, None], site=GROUPS, names=np.array([None] * 450))
    command = ["audit", str(path), "--groups", "site"]
    assert cli.main([*command, "--ignore", "names"]) == 0
    assert cli.main([*command, "--ignore", "names", "--max-leak", "0.1"]) == 1
    assert "leak the group" in (tmp_path / "features.audit.html").read_text()
    assert cli.main(command[:2]) == cli.main([*command, "--labels", "names"]) == 2
    errors = capsys.readouterr().err
    assert "no column 'groups'" in errors and "Python objects" in errors
    np.savez(path, features=np.zeros((450, 2)), groups=GROUPS)
    assert cli.main([*command[:2], "--max-leak", "0.5"]) == 1


def test_weighted_trees_read_a_rare_value_and_a_quantile():
    rng = np.random.default_rng(0)
    x = np.c_[np.arange(3000) < 60, rng.normal(size=3000)]
    groups = ((x[:, 0] == 1) | (x[:, 1] > 0.5)).astype(int)
    weights = rng.integers(1, 3, 3000)
    read = attackers.trees(attackers.Sample(x, groups, weights), attackers.Setup(brief=True))
    odds = read(np.array([[1, -1], [0, -1], [0, 0.3], [0, 0.7], [0, 99]]))[-1]
    assert odds.argmax(axis=1).tolist() == [1, 0, 0, 1, 1]


def test_attackers_in_threads_leave_the_warning_filters_alone(monkeypatch):
    monkeypatch.setattr(threads.joblib, "cpu_count", lambda: 4)
    monkeypatch.setattr(threads._pools(), "info", list)  # whatever limit the tests run under
    x = np.random.default_rng(0).normal(size=(60, 200))
    sample = attackers.Sample(x, np.arange(60) % 2, np.ones(60))
    setup, fits = attackers.Setup(brief=True), [attackers.trees, attackers.linear] * 8
    tasks = [lambda fit=fit: fit(sample, setup)(x) for fit in fits]
    interval = sys.getswitchinterval()
    with warnings.catch_warnings(record=True) as given:
        before = list(warnings.filters)
        sys.setswitchinterval(1e-5)  # so that the threads interleave as they rarely would
        try:
            assert len(list(threads.run(tasks, together=True))) == 16
        finally:
            sys.setswitchinterval(interval)
        assert warnings.filters == before and not given
