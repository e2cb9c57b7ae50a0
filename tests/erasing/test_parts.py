"""The loss against float64 NumPy, the targets, and the search on codes of given leaks."""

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


def test_the_decoder_error_is_that_of_least_squares():
    random = np.random.default_rng(0)
    code = random.normal(size=(140, 4)) * np.linspace(1, 2, 140)[:, None] + 3
    wanted = code[:, :3] + random.normal(size=(140, 3))
    expected = np.linalg.lstsq(np.c_[code, np.ones(140)], wanted)[1].sum() / 140
    found = training.decoder_error(None, *(x.astype("float32") for x in (code, wanted)))
    assert float(found) == pytest.approx(expected, rel=1e-3)


def test_the_penalty_is_the_unbiased_mmd_of_the_whitened_code():
    random, ids = np.random.default_rng(0), np.arange(140) % 2
    code = random.normal(size=(140, 4)) * (1 + ids[:, None]) @ random.normal(size=(4, 4))
    white = np.linalg.svd(code - code.mean(axis=0), full_matrices=False)[0] * 140**0.5
    kernel, same = 1 / np.sqrt(1 + 32 * cdist(white, white, "sqeuclidean") / 4), ids[:, None] == ids
    expected = kernel[same & ~np.eye(140, dtype=bool)].mean() - kernel[~same].mean()
    found = training.penalty(code.astype("float32"), ids, None, 0.25)
    assert float(found) == pytest.approx(expected, rel=1e-2)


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
    assert np.isnan(neighbours.share_kept(x, other, np.arange(402) // 5))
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


def test_an_input_that_may_meet_the_target_is_not_destroyed(monkeypatch):
    monkeypatch.setattr(Autoencoder, "kept", lambda model, _: model.encoder.width / 100)
    finder = searching(monkeypatch, lambda name, width, _: 0.1 if width < 20 else 0.22)
    assert finder.best().encoder == "input"


def test_all_attackers_are_asked_before_a_leaking_input_is_kept(monkeypatch):
    monkeypatch.setattr(Autoencoder, "kept", lambda model, _: model.encoder.width / 100)
    finder = searching(
        monkeypatch, lambda name, width, thorough: 0.1 if width < 20 else 0.22 + 0.5 * thorough
    )
    assert finder.best().encoder == "network"


@pytest.mark.parametrize(("low", "encoder"), [(0.0, "linear"), (0.25, "network")])
def test_an_estimate_that_is_mostly_noise_leads_to_no_training(low, encoder, monkeypatch):
    finder = searching(monkeypatch, lambda name, *_: 0.1 if name == "network" else 0.4)
    exact = gauge.measure

    def noisy(code, *arguments):
        leak = exact(code, *arguments)
        return leak._replace(low=low) if leak.value == 0.4 else leak

    monkeypatch.setattr(gauge, "measure", noisy)
    assert finder.best().encoder == encoder


def test_noisier_rows_get_a_lower_aim(monkeypatch):
    many, few = (searching(monkeypatch, growing(0.0115), rows=n).best() for n in (6000, 600))
    assert (many.width, few.width) == (16, 14)


@pytest.mark.parametrize(("width", "encoder"), [(33, "network"), (80, "input")])
def test_a_fixed_width_is_kept_and_judged(width, encoder, monkeypatch):
    finder = searching(monkeypatch, growing(0.01))
    found = finder.best(width)
    assert (found.encoder, found.width, finder.verdict(found).verdict) == (encoder, width, "missed")


@pytest.mark.parametrize(("rows", "widest"), [(60, 16), (240, 40), (600, 64)])
def test_a_trained_code_is_no_wider_than_the_rows_can_judge(rows, widest, monkeypatch):
    assert searching(monkeypatch, growing(0.001), rows=rows).best().width == widest
