"""The gradient against finite differences, the targets, and the search on codes of given leaks."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from kmmd.evidence import gauge
from kmmd.evidence.leak import Leak, Target
from kmmd.evidence.rows import Rows
from kmmd.jobs.erasing import neighbours, search, training
from kmmd.jobs.erasing.autoencoder import Autoencoder, Encoder
from kmmd.jobs.erasing.candidates import Candidates


def loss(code, wanted, blocks, weight):
    """What `training.loss_gradient` describes, term by term."""
    error = np.linalg.lstsq(np.c_[code, np.ones(len(code))], wanted)[1].sum() / len(code)
    residuals = np.vstack([code[b.ravel()] - code[b.ravel()].mean(axis=0) for b in blocks])
    white, penalty = np.linalg.svd(residuals, full_matrices=False)[0], 0
    for block in (block for block in blocks if len(block) > 1):
        points, ids = white[block.ravel()], np.arange(block.size) // block.shape[1]
        squares = cdist(points, points, "sqeuclidean") / np.sum(points.var(axis=0))
        kernel = 2 / np.sqrt(1 + 32 * squares)
        same = ids[:, None] == ids
        mmd = 2 * kernel[same & ~np.eye(len(ids), dtype=bool)].mean() - 2 * kernel[~same].mean()
        penalty += mmd * block.size / len(code)
    return error + weight * penalty


@pytest.mark.parametrize("shapes", [[(2, 70)], [(3, 10), (1, 16), (2, 8)]])
def test_the_gradient_is_that_of_the_best_decoders_error_plus_the_weighted_mmd(shapes):
    random, ends = np.random.default_rng(0), np.cumsum([0, *map(np.prod, shapes)])
    blocks = [np.arange(ends[i], ends[i + 1]).reshape(shape) for i, shape in enumerate(shapes)]
    code = random.normal(size=(ends[-1], 4)) * np.linspace(1, 2, ends[-1])[:, None] + 3
    wanted = code[:, :3] + random.normal(size=(ends[-1], 3))
    gradient, values = training.loss_gradient(code, wanted, blocks, np.full(len(blocks), 20))
    penalty = loss(code, wanted, blocks, 1) - loss(code, wanted, blocks, 0)
    assert values @ np.diff(ends) / ends[-1] == pytest.approx(penalty, rel=1e-3)
    for step in 1e-6 * random.normal(size=(5, *code.shape)):
        rise = loss(code + step, wanted, blocks, 20) - loss(code - step, wanted, blocks, 20)
        assert np.sum(gradient * step) == pytest.approx(rise / 2, rel=2e-3)


def test_neighbourhoods_keep_the_clusters_and_drop_the_noise():
    random = np.random.default_rng(0)
    cluster, ids = random.integers(3, size=600), random.integers(2, size=600)
    rows = 6 * np.eye(10)[cluster] + random.normal(size=(600, 10))
    found = neighbours.targets(rows - rows.mean(axis=0), ids)

    def share_within_clusters(x):
        return np.mean([x[cluster == c].var(axis=0).sum() for c in range(3)]) / x.var(axis=0).sum()

    assert found.var(axis=0).sum() == pytest.approx(1)
    assert share_within_clusters(found[:, -10:]) < 0.1 and share_within_clusters(rows) > 0.25


def test_the_share_of_neighbours_kept_is_blind_to_a_shift_of_each_group():
    (x, other), ids = np.random.default_rng(0).normal(size=(2, 402, 3)), np.arange(402) % 2
    assert neighbours.share_kept(x, x + 9 * ids[:, None], ids) == 1
    assert neighbours.share_kept(x, other, ids) == pytest.approx(10 / 200, abs=0.015)


def test_the_linear_code_is_uncorrelated_and_has_equal_means_whatever_the_columns_scales():
    random, ids = np.random.default_rng(0), np.arange(600) % 3
    x = random.normal(size=(600, 8)) + random.normal(size=(3, 8))[ids]
    x = np.c_[x * np.logspace(-4, 4, 8), x[:, 0], np.full(600, 7.1)].astype("float32")
    code = Candidates(Rows.read(ids, 600).replace(features=x), 0, 0).linear.encoder(x)
    code = code / code.std(axis=0)
    np.testing.assert_allclose(np.cov(code.T, ddof=0), np.eye(6), atol=1e-4)
    np.testing.assert_allclose([code[ids == g].mean(axis=0) for g in range(3)], 0, atol=1e-4)


def searching(monkeypatch, leak_of, rows=600):
    """A search at a target of 0.2, in which `leak_of(encoder, width, thorough)` is the leak."""
    names = ["input", "linear", "network"]
    held = Rows.read(np.arange(rows) % 2, rows).replace(features=np.zeros((rows, 100)))

    def autoencoder(name, width):
        encoder = Encoder.linear(np.zeros(100), np.eye(100)[:, :width])
        marked = encoder._replace(code_bias=np.full(width, names.index(name)))
        return Autoencoder(marked, np.eye(100)[:width])

    def measure(code, judged, effort, training=None):
        if effort is search.BY_TREES:
            return Leak(0, 0, 0.03, Target("site", 0), "trees")
        assert (training is not None) == (effort is search.THOROUGH)
        leak = leak_of(names[int(code[0, 0])], code.shape[1], effort is search.THOROUGH)
        return Leak(leak, leak - 0.03, leak + 0.03, Target("site", 0), "trees")

    monkeypatch.setattr(gauge, "measure", measure)
    candidates = SimpleNamespace(
        rows=held,
        narrowest_network=1,
        input=autoencoder("input", 100),
        linear=autoencoder("linear", 99),
        widest_network=64,
        network=lambda width: autoencoder("network", width),
    )
    return search.Search(candidates, held, {}, {}, 0.2, bool)


def growing(slope, thorough_slope=None):
    slopes = {False: slope, True: thorough_slope or slope}
    return lambda name, width, thorough: width * slopes[thorough] if name == "network" else 0.9


@pytest.mark.parametrize(
    ("leak_of", "code", "outcome"),
    [
        (growing(0.0099), ("network", 16), "met"),  # 20 units would be too near the target
        (growing(0.001), ("network", 64), "met"),
        (growing(0.0099, 0.032), ("network", 5), "met"),  # only the trees see all of it
        (growing(0.3), ("network", 1), "missed"),
        (lambda name, width, thorough: 0.19, ("input", 100), "met"),
        (lambda name, width, thorough: 0.1 if name == "linear" else 0.3, ("linear", 99), "met"),
        # Where narrowing gains nothing, nothing is destroyed.
        (lambda name, width, thorough: 0.5 + width / 20_000, ("input", 100), "missed"),
        # To the quick attackers all networks leak alike, and to the others the narrowest least.
        (
            lambda name, width, thorough: 0.3 + thorough * width / 10 if name == "network" else 0.9,
            ("network", 1),
            "missed",
        ),
        # A leak that shows only in the first columns by themselves counts.
        (lambda name, width, thorough: width / 200 % 0.45, ("network", 32), "met"),
    ],
)
def test_the_search_keeps_the_widest_code_that_all_attackers_pass(
    leak_of, code, outcome, monkeypatch
):
    finder = searching(monkeypatch, leak_of)
    found = finder.best()
    assert ((found.encoder, found.width), finder.verdict(found).verdict) == (code, outcome)
    assert found.is_examined and len(finder.trials) <= 11


def test_noisier_rows_get_a_lower_aim(monkeypatch):
    many, few = (searching(monkeypatch, growing(0.0105), rows=n).best() for n in (6000, 600))
    assert (many.width, few.width) == (16, 14)


@pytest.mark.parametrize(("width", "encoder"), [(33, "network"), (80, "input")])
def test_a_fixed_width_is_kept_and_judged(width, encoder, monkeypatch):
    finder = searching(monkeypatch, growing(0.01))
    found = finder.best(width)
    assert (found.encoder, found.width, finder.verdict(found).verdict) == (encoder, width, "missed")


@pytest.mark.parametrize(("rows", "widest"), [(60, 16), (240, 40), (600, 64)])
def test_a_trained_code_is_no_wider_than_the_rows_can_judge(rows, widest, monkeypatch):
    assert searching(monkeypatch, growing(0.001), rows=rows).best().width == widest
