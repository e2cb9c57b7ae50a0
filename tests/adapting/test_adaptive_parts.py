"""The parts of adaptation, against independent references."""

import numpy as np
import pytest
from scipy import sparse, special
from scipy.spatial.distance import cdist
from shifts import blobs
from sklearn.linear_model import LogisticRegression

import kmmd
from kmmd.jobs.adapting import embedding, inputs, matching, shift, source_model, suggesting
from kmmd.jobs.adapting.domains import Domain
from kmmd.jobs.adapting.embedding import Embedding, Features

CLASSES = np.eye(3, dtype="float32")


def embedded(source, target, classes=None):
    classes = np.arange(source.shape[0]) % 3 if classes is None else classes
    return Embedding.of(Domain(source.astype("float32"), classes), Domain(target.astype("f")), 0)


def test_the_penalty_is_the_mmd_between_the_outputs_within_each_class():
    (source, y), (target, predicted) = blobs(), blobs(200, shares=(5, 2, 1), shift=0.5, seed=1)
    weights = np.random.default_rng(0).normal(size=(8, 3))
    means = matching.class_means(source, CLASSES[y])
    gaps = matching.class_gaps(means, target, CLASSES[predicted])
    expected = sum(
        np.mean(predicted == c)
        * float(
            kmmd.mmd(source[y == c] @ weights, target[predicted == c] @ weights, kernel="linear")
        )
        for c in range(3)
    )
    assert np.sum((gaps @ weights) ** 2) == pytest.approx(expected, rel=1e-3)


def test_the_solution_is_a_stationary_point_of_the_objective(monkeypatch):
    (source, y), (target, _) = blobs(), blobs(200, shift=0.1, seed=1)
    monkeypatch.setattr(matching, "ROUNDS", 60)
    terms = matching.Terms(mmd=2, neighbours=3, ridge=5, self_training=0.6)
    fitted = matching.fit(source, CLASSES[y], target, np.eye(8) / 500, terms)
    predicted = matching.soft_classes(fitted(target), CLASSES[y].mean(0))

    def objective(weights):
        own, other = ((x - source.mean(0)) @ weights + CLASSES[y].mean(0) for x in (source, target))
        gaps = [np.average(other, 0, predicted[:, c]) - own[y == c].mean(0) for c in range(3)]
        return (
            np.sum((own - CLASSES[y]) ** 2) / 300
            + 0.6 * np.sum((other - predicted) ** 2) / 200
            + 2 * predicted.mean(0) @ np.square(gaps).sum(1)
            + (3 + 5) * np.sum(weights**2) / 300
        )

    for step in 1e-3 * np.random.default_rng(0).normal(size=(5, 8, 3)):
        up, down = objective(fitted.weights + step), objective(fitted.weights - step)
        assert abs(up - down) < 0.01 * (up + down - 2 * objective(fitted.weights))


def test_the_features_approximate_the_sum_of_the_two_kernels():
    space = embedded(blobs()[0], blobs(seed=1)[0])
    features, points = Features.of(space, 0).source, embedding.normalized(space.source, space.slack)
    exact = np.exp(-cdist(points, points, "sqeuclidean") / 2) + 0.36 * points @ points.T
    np.testing.assert_allclose(features @ features.T, exact, atol=0.01)


def test_the_embedding_undoes_a_shift_and_a_gain_but_not_other_class_shares():
    (source, y), (target, truth) = blobs(3000), blobs(3000, shares=(8, 1, 1), shift=1, seed=1)
    plain = embedded(source, 3 * source + 7)
    np.testing.assert_allclose(plain.source, plain.target, atol=1e-3)
    np.testing.assert_allclose(
        (3 * source + 7) @ plain.projection - plain.offset, plain.target, atol=1e-3
    )

    def gap(space):
        means = [
            matching.class_means(x, CLASSES[c])
            for x, c in ((space.source, y), (space.target, truth))
        ]
        return np.linalg.norm(CLASSES[truth].mean(0) @ (means[0] - means[1]))

    centred = embedded(source, target, y)
    assert gap(centred.with_shares(CLASSES[truth].mean(0))) < 0.01 * gap(centred) > 0.005


def test_sparse_rows_give_what_dense_ones_do():
    x = np.random.default_rng(0).poisson(0.4, size=(90, 40)).astype("float32")
    x[0] = 0
    roots = inputs.encode({"kept": np.arange(40), "roots": True}, sparse.csr_matrix(x))
    expected = np.sqrt(x / np.maximum(x.sum(axis=1, keepdims=True), 1))
    np.testing.assert_allclose(roots.toarray(), expected, atol=1e-6)
    np.testing.assert_allclose(inputs.encode({"roots": True}, x), expected, atol=1e-6)
    spaces = [embedded(rows[:50], rows[50:]).target for rows in (roots, expected)]
    np.testing.assert_allclose(*(each @ each.T for each in spaces), atol=1e-2)


def test_the_source_only_model_is_a_logistic_regression():
    x, y = blobs(columns=2)
    fitted = source_model.fit(Domain(x.astype("float32"), y), 3, ridge=1.0)
    scaled = x * inputs.scales(x.var(axis=0))
    scaled /= np.sqrt(scaled.var(axis=0).sum())
    expected = LogisticRegression(C=1.0).fit(scaled, y).decision_function(scaled)
    np.testing.assert_allclose(fitted(x), expected, atol=0.1)


def test_the_mixture_test_keeps_its_level_and_sees_a_small_shift():
    def pvalue(seed, moved):
        source, target = (
            blobs(90, seed=seed),
            blobs(60, shares=(6, 1, 0), shift=moved, seed=seed + 999),
        )
        return shift.mixture_test(Domain(*source), Domain(target[0]), seed)[1]

    unchanged = np.array([pvalue(seed, 0) for seed in range(200)])
    assert np.mean(unchanged < 0.05) <= 0.08 and 0.4 < unchanged.mean() < 0.65
    assert np.mean([pvalue(seed, 0.25) < 0.01 for seed in range(20)]) > 0.8


def test_the_likeliest_shares_are_those_of_a_known_mixture():
    random = np.random.default_rng(0)
    x = random.normal(2.0 * (random.random(5000) < 0.1) - 1)
    chances = special.expit(2 * np.c_[-x, x])  # the true ones, for equal shares
    assert shift.likeliest_shares(chances, np.full(2, 0.5))[1] == pytest.approx(0.1, abs=0.015)
    assert shift.likeliest_shares(chances[x < -2][:3], np.full(2, 0.5))[1] > 0.15


def test_herded_rows_are_nearer_to_all_rows_than_random_ones():
    x, random = blobs(600)[0].astype("float32"), np.random.default_rng(0)
    drawn = [kmmd.mmd(x[random.permutation(600)[:30]], x) for _ in range(20)]
    assert kmmd.mmd(x[suggesting.herded(x, 30, 0)], x) < np.median(drawn) / 2


def test_the_mixture_test_sees_fine_structure():
    """The classes lie far apart, and one of them has grown wider."""
    random, y = np.random.default_rng(0), np.arange(600) % 3
    source, target = random.normal(size=(2, 600, 2))
    target[y == 0] *= 1.8
    source, target = Domain(source + 40 * y[:, None], y), Domain(target + 40 * y[:, None])
    assert shift.mixture_test(source, target, 0)[1] < 0.005


def test_the_finer_scales_keep_the_level_where_the_shares_are_hard_to_tell():
    def pvalue(seed):
        random = np.random.default_rng(seed)
        y, noise = random.integers(10, size=200), random.normal(size=(260, 30))
        x = 0.35 * random.normal(size=(10, 30))[np.r_[y, np.zeros(60, int)]] + noise
        return shift.mixture_test(Domain(x[:200], y), Domain(x[200:]), seed)[1]

    assert np.mean([pvalue(seed) < 0.05 for seed in range(60)]) < 0.1


def test_rows_of_zeros_in_both_domains_are_no_shift():
    (source, y), (target, _) = blobs(400), blobs(400, seed=1)
    source[:120], target[:120], y[:120] = 0, 0, 0
    assert kmmd.AdaptiveClassifier(random_state=0).fit(source, y, target=target).shift_ == "none"


@pytest.mark.parametrize("places", [(200, 1), (200, 5)], ids=["rows", "cells"])
def test_a_code_for_missing_values_keeps_the_level(places):
    def pvalue(seed):
        random, domains = np.random.default_rng(seed), []
        for share in (0.5, 0.7):
            y = (random.random(200) < share).astype(int)
            x = random.normal(size=(200, 5)) + 2 * np.outer(y, np.eye(5)[0])
            domains.append(Domain(np.where(random.random(places) < 0.04, -999, x), y))
        return shift.mixture_test(*domains, seed)[1]

    assert np.mean([pvalue(seed) < 0.01 for seed in range(40)]) <= 0.05


@pytest.mark.filterwarnings("ignore:.*repeat an earlier row")
@pytest.mark.parametrize("places", [(600, 1), (600, 8)], ids=["rows", "cells"])
def test_a_code_for_missing_values_is_no_shift_and_flattens_no_column(places):
    def outcome(seed):
        (source, y), (target, truth) = blobs(600, seed=2 * seed), blobs(600, seed=2 * seed + 1)
        clean = kmmd.AdaptiveClassifier(random_state=0).fit(source, y, target=target)
        random = np.random.default_rng(seed)
        codes = random.choice([-999, -998], places)
        source, coded = (np.where(random.random(places) < 0.04, codes, x) for x in (source, target))
        model = kmmd.AdaptiveClassifier(random_state=0).fit(source, y, target=coded)
        return model.shift_ != "none", clean.score(target, truth) - model.score(target, truth)

    alarms, losses = np.transpose([outcome(seed) for seed in range(5)])
    assert alarms.sum() <= 1 and losses.mean() < 0.03


def test_heavy_tails_do_not_mislead_the_class_shares():
    def gain(seed):
        random = np.random.default_rng(seed)
        centres = 1.2 * random.normal(size=(3, 6))
        y, truth = random.integers(3, size=400), random.choice(3, 400, p=[0.7, 0.2, 0.1])
        source, target = centres[[y, truth]] + random.standard_cauchy((2, 400, 6))
        model = kmmd.AdaptiveClassifier(random_state=0)
        adapted = model.fit(source, y, target=target).score(target, truth)
        with pytest.warns(kmmd.MMDWarning, match="no target rows"):
            return adapted - model.fit(source, y).score(target, truth)

    gains = [gain(seed) for seed in range(8)]
    assert np.mean(gains) > 0.03 and min(gains) > -0.1


@pytest.mark.filterwarnings("ignore:.*repeat an earlier row")
def test_a_few_far_placeholders_in_each_domain_are_no_shift():
    (source, y), (target, _) = blobs(400, seed=2), blobs(400, seed=3)
    source[:6], target[:11] = -999, -999
    assert kmmd.AdaptiveClassifier(random_state=0).fit(source, y, target=target).shift_ == "none"


def test_far_values_that_tell_rare_classes_apart_are_kept():
    random = np.random.default_rng(0)
    y = random.choice(3, 1000, p=[0.8, 0.1, 0.1])
    x = np.c_[np.array([50, 1000, 3000])[y] + 5 * random.normal(size=1000), random.random(1000)]
    model = kmmd.AdaptiveClassifier(random_state=0).fit(x[:600], y[:600], target=x[600:])
    assert model.score(x[600:], y[600:]) > 0.99


@pytest.mark.filterwarnings("ignore:.*repeat an earlier row")
@pytest.mark.parametrize("counts", [(6, 11), (11, 6), (3, 5)])
def test_like_numbers_of_far_placeholders_are_seldom_a_shift(counts):
    shifts = 0
    for seed in range(5):
        (source, y), (target, _) = blobs(400, seed=seed), blobs(400, seed=seed + 5)
        source[: counts[0]], target[: counts[1]] = -999, -999
        shifts += kmmd.AdaptiveClassifier().fit(source, y, target=target).shift_ == "features"
    assert shifts <= 1
