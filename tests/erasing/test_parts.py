"""The loss against NumPy, the targets, and the search on codes whose leaks are given."""

from types import SimpleNamespace

import numpy as np
import pytest
from keras import ops
from scipy.spatial.distance import cdist

from kmmd.erasing import search, targets, training
from kmmd.erasing.candidates import Candidates
from kmmd.erasing.coding import Autoencoder, Encoder
from kmmd.erasing.design import LARGE, SMALL
from kmmd.evidence import gauge
from kmmd.evidence.leak import Leak, Target
from kmmd.evidence.rows import Rows


def test_the_loss_is_the_best_decoders_error_plus_the_weighted_mmd():
    random, ids, width = np.random.default_rng(0), np.arange(60) % 2, 12
    code = random.normal(size=(60, width)) * (1 + ids[:, None])
    wanted = code[:, :3] + random.normal(size=(60, 3))
    wanted = (wanted - wanted.mean(axis=0)) / np.sqrt(wanted.var(axis=0).sum())
    white = np.linalg.svd(code - code.mean(axis=0), full_matrices=False)[0] * 60**0.5
    error = np.linalg.lstsq(white, wanted)[1].sum() / 60
    u = cdist(white, white, "sqeuclidean")
    u /= u.mean()
    kernel = np.mean([np.exp(-rate * u) for rate in (2, 4, 8, 16)], axis=0) - np.eye(60)
    same = ids[:, None] == ids
    mmd = kernel[same].sum() / (30 * 29) - 2 * kernel[~same].mean()

    masked = np.c_[code @ random.normal(size=(width, width)), np.zeros((60, 4))]
    given = (ops.convert_to_tensor(x, "float32") for x in (np.c_[wanted, ids], masked))
    expected = error + 50 * 8 / width * mmd
    assert float(training.loss(*given, weight=50)) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("design", [SMALL, LARGE])
def test_neighbourhoods_keep_the_clusters_and_drop_the_noise(design):
    random = np.random.default_rng(0)
    cluster, ids = random.integers(3, size=600), random.integers(2, size=600)
    rows = 6 * np.eye(10)[cluster] + random.normal(size=(600, 10))
    found = targets.of(rows - rows.mean(axis=0), ids, design.shares, random)

    def share_within_clusters(x):
        return np.mean([x[cluster == c].var(axis=0).sum() for c in range(3)]) / x.var(axis=0).sum()

    assert found.var(axis=0).sum() == pytest.approx(1)
    assert share_within_clusters(found[:, -10:]) < 0.02 and share_within_clusters(rows) > 0.25


def test_the_linear_code_is_uncorrelated_and_has_equal_means_whatever_the_columns_scales():
    random, ids = np.random.default_rng(0), np.arange(600) % 3
    x = random.normal(size=(600, 8)) + random.normal(size=(3, 8))[ids]
    x = np.c_[x * np.logspace(-4, 4, 8), x[:, 0], np.full(600, 7.1)].astype("float32")
    code = Candidates(x, Rows.read(ids, 600), 0, 0).linear.encoder(x)
    code = code / code.std(axis=0)
    np.testing.assert_allclose(np.cov(code.T, ddof=0), np.eye(6), atol=1e-4)
    np.testing.assert_allclose([code[ids == g].mean(axis=0) for g in range(3)], 0, atol=1e-4)


def searching(monkeypatch, leak_of, reach=lambda width: 0.05):
    """A search at a target of 0.2, in which `leak_of(encoder, width, thorough)` is the leak."""
    x = np.random.default_rng(0).normal(size=(2000, 200))

    def autoencoder(width, mark):
        encoder = Encoder.linear(np.zeros(200), np.eye(200)[:, :width])
        return Autoencoder(encoder._replace(code_bias=np.full(width, mark)), np.eye(200)[:width])

    def measure(code, judged, effort):
        width, encoder = code.shape[1], "network" if code.mean() > 5 else "linear"
        leak = leak_of(encoder, width, effort is gauge.THOROUGH)
        return Leak(leak, leak - 0.05, leak + reach(width), Target("site", 0), "trees")

    monkeypatch.setattr(gauge, "measure", measure)
    candidates = SimpleNamespace(
        linear=autoencoder(200, 0),
        trainer=SimpleNamespace(widest=64),
        trained=lambda width: autoencoder(width, 10),
    )
    return search.Search(candidates, x, Rows.read(np.arange(2000) % 2, 2000), 0.2, bool)


def growing(slope, thorough_slope=None):
    slopes = {False: slope, True: thorough_slope or slope}
    return lambda encoder, width, thorough: 0.9 if encoder == "linear" else width * slopes[thorough]


@pytest.mark.parametrize(
    ("leak_of", "code", "outcome"),
    [
        (growing(0.0099), ("network", 20), "met"),
        (growing(0.001), ("network", 64), "met"),
        (growing(0.0099, 0.039), ("network", 5), "met"),  # only the trees see all of it
        (growing(0.3), ("network", 1), "missed"),
        (lambda encoder, width, thorough: 0.1, ("linear", 200), "met"),
        (lambda encoder, width, thorough: width / 600, ("linear", 100), "met"),
    ],
)
def test_the_search_keeps_the_widest_code_that_all_attackers_pass(
    leak_of, code, outcome, monkeypatch
):
    finder = searching(monkeypatch, leak_of)
    found = finder.widest()
    assert (found.code, found.verdict.outcome, found.effort) == (code, outcome, gauge.THOROUGH)
    assert len(finder.trials) <= 10


def test_a_code_that_meets_the_target_beats_a_wider_one_in_doubt(monkeypatch):
    assert searching(monkeypatch, growing(0.0099), lambda n: 0.0149 * n).widest().width == 16
    doubtful = searching(monkeypatch, growing(0.0099), lambda n: 0.5).widest()
    assert (doubtful.width, doubtful.verdict.outcome) == (20, "undecided")


def test_a_fixed_width_is_kept_and_judged(monkeypatch):
    finder = searching(monkeypatch, growing(0.01))
    assert (finder.at(33).code, finder.at(33).verdict.outcome) == (("network", 33), "missed")
    assert finder.at(150).code == ("linear", 150)


@pytest.mark.parametrize(("rows", "widest"), [(60, 16), (360, 40), (9000, 1000)])
def test_a_trained_code_is_no_wider_than_the_rows_can_judge(rows, widest):
    judged = Rows.read(np.arange(rows) % 3, rows)
    assert search.widest_to_judge(judged) == pytest.approx(widest)
