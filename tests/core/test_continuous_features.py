"""The default layer, and `LeakTarget` on features that are no code."""

import itertools

import keras
import numpy as np
import pytest
import reference
from helpers import assert_matches, shifted_groups, value_and_gradient
from keras import ops
from keras.optimizers.schedules import CosineDecay
from networks import dense

import kmmd
from kmmd.callbacks import LeakTarget
from kmmd.callbacks.examiner import Examiner
from kmmd.callbacks.snapshots import Progress
from kmmd.evidence import gauge
from kmmd.training.penalty import penalties

QUIET = {"batch_size": 250, "verbose": 0}
RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.integers(0, 2, 9000).astype("int32")
X = (RANDOM.normal(size=(9000, 5)) + np.outer(2 * GROUPS - 1, [0, 0, 1, 1, 1])).astype("float32")
Y = (X[:, 0] + X[:, 1] > 0).astype("int32")
TRAIN, HELD, TEST = np.split(np.arange(9000), [5000, 7000])
FEW = HELD[:600]


def loss_of(layer, *arguments):
    layer(*arguments)
    return layer.losses[0]


def network():
    keras.utils.set_random_seed(0)
    stack = [keras.Input((5,)), dense(8, "relu", "features"), dense(2, "softmax", "head")]
    return keras.Sequential(stack)


def fit(model, target, y=Y, epochs=20, rate=0.02, more=(), callbacks=()):
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", jit_compile=True)
    inputs = [each[TRAIN] for each in (X, GROUPS, *more)]
    callbacks = [target, *callbacks] if target else []
    return model.fit(inputs, y[TRAIN], epochs=epochs, callbacks=callbacks, **QUIET).history


def accuracy(base, y=Y):
    return np.mean(np.argmax(base(X[TEST]), axis=1) == y[TEST])


@pytest.mark.parametrize("is_rectified", [False, True])
def test_the_default_layer_against_the_reference(is_rectified):
    h, groups = shifted_groups()
    h = (h + 0.2 * np.sign(h)) * np.float32([1, 1, 1, 9, 1, 0.1])  # clear of the kink
    groups[:4], kernel = -1, kmmd.kernels.RationalQuadratic(scale=0.2)

    def expected(t):
        t = np.maximum(t[4:], 0) if is_rectified else t[4:]
        scaled = t / np.sqrt(t.var(axis=0) + 0.01 * t.var(axis=0).mean())
        squares = np.square(t).mean(axis=0)
        of_units = np.sum(t.mean(axis=0) / np.sqrt(squares + 1e-4 * squares.mean())) / 6**0.5
        lengths = np.linalg.norm(t, axis=1)
        of_rows = np.mean((t.sum(axis=1) - lengths) / np.sqrt(lengths**2 + 0.1 * squares.mean()))
        mmd = reference.group_mmd(scaled, groups[4:], kernel=kernel, estimator="unbiased")
        return mmd + 0.012 * (of_rows + of_units / 6) * is_rectified

    layer = kmmd.MMDRegularization()
    assert_matches(
        lambda t: loss_of(layer, ops.relu(t) if is_rectified else t, groups), expected, h
    )


def test_attach_has_the_default_layer_undo_a_tanh():
    h, groups = shifted_groups()
    base = keras.Sequential([keras.Input((6,)), keras.layers.Activation("tanh", name="features")])
    (layer,) = penalties(kmmd.attach(base, "features"))
    layer = kmmd.MMDRegularization.from_config(layer.get_config())
    found = value_and_gradient(lambda t: loss_of(layer, ops.tanh(t), groups), h / 2)
    expected = value_and_gradient(lambda t: loss_of(kmmd.MMDRegularization(), t, groups), h / 2)
    assert found[0] == pytest.approx(expected[0], rel=1e-3)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-5)
    assert np.isfinite(value_and_gradient(lambda t: loss_of(layer, t, groups), np.sign(h))[1]).all()


def test_several_layers_have_no_sparsity_unless_it_is_given():
    def sparsity(layers, **given):
        (layer,) = penalties(kmmd.attach(network(), layers, kmmd.MMDRegularization(3, **given)))
        return kmmd.MMDRegularization.from_config(layer.get_config()).sparsity

    assert sparsity(["features"]) == 0.012 and sparsity(["features", "head"]) == 0
    assert sparsity(["features", "head"], sparsity=0.012) == 0.012


def test_a_named_kernel_gives_equation_3_and_configs_keep_their_meaning():
    h, groups = shifted_groups()
    h = np.maximum(h, 0)
    named, default = kmmd.MMDRegularization(kernel="gaussian"), kmmd.MMDRegularization()
    assert float(loss_of(named, h, groups)) == pytest.approx(float(kmmd.group_mmd(h, groups)))
    for layer in (named, default):
        again = kmmd.MMDRegularization.from_config(layer.get_config())
        assert float(loss_of(again, h, groups)) == float(loss_of(layer, h, groups))


@pytest.mark.parametrize("one_hot", [False, True])
def test_the_layer_compares_within_the_listed_classes_alone(one_hot):
    (h, groups), classes = shifted_groups(), np.arange(60) % 3
    layer = kmmd.MMDRegularization(kernel="gaussian", within_class=[0, 2])
    layer = kmmd.MMDRegularization.from_config(layer.get_config())
    found = loss_of(layer, h, groups, np.eye(3, dtype="float32")[classes] if one_hot else classes)
    rows, kernel = classes != 1, kmmd.kernels.Gaussian()
    expected = reference.group_mmd(h[rows], groups[rows], kernel=kernel, labels=classes[rows])
    assert float(found) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(ValueError, match="`labels` must hold"):
        layer(h, groups)


@pytest.mark.parametrize("classes", [[], ["no"], [-1], [0.5]])
def test_classes_that_are_no_ids_are_refused(classes):
    with pytest.raises(ValueError, match="`within_class` must be True or a list of class ids"):
        kmmd.attach(network(), "features", within_class=classes)


def test_equal_false_positive_rates_alone():
    noise = np.random.default_rng(1).logistic(size=9000)
    y = (X[:, 0] + 0.5 * X[:, 2] + noise / 2 > 0).astype("int32")

    def gap(base):
        flagged, negative = np.argmax(base(X), axis=1), y == 0
        return abs(np.subtract(*(flagged[negative & (g == GROUPS)].mean() for g in (0, 1))))

    base, penalty = network(), kmmd.MMDRegularization(0)
    model = kmmd.attach(base, "head", penalty, within_class=[0])
    fit(model, None, y, epochs=5, more=[y])
    before, penalty.weight = gap(base), 20
    # The rate falls to 0, or the gap would be that of the last update's noise.
    fit(model, None, y, epochs=20, rate=CosineDecay(0.02, 400), more=[y])
    assert before > 0.15 and gap(base) < 0.04 and accuracy(base, y) > 0.72
    target = LeakTarget(X[FEW], GROUPS[FEW], 0.9, y=y[FEW])
    model.fit([X[TRAIN], GROUPS[TRAIN], y[TRAIN]], y[TRAIN], callbacks=[target], **QUIET)
    assert f"{np.sum(y[FEW] == 0)} validation rows" in target.reason


def test_it_meets_the_target_and_a_strong_attack_steers_it(monkeypatch):
    efforts, checks = [], Examiner.checks

    def watched(self, look, effort):
        found = checks(self, look, effort)
        efforts.append((effort, found[0].leak))
        return found

    monkeypatch.setattr(Examiner, "checks", watched)
    base, target = network(), LeakTarget(X[HELD], GROUPS[HELD], 0.2)
    logs = fit(kmmd.attach(base, "features"), target)
    assert target.verdict == "met" and "2,000 validation rows alone" in target.reason
    assert len(logs["leak"]) == 20 and logs["leak"][0] > 0.4 and accuracy(base) > 0.96
    assert kmmd.audit(kmmd.feature_model(base, "features")(X[TEST]), GROUPS[TEST]).leak < 0.2
    for (effort, leak), (following, _) in itertools.pairwise(efforts):
        assert effort is not gauge.QUICK or leak.low > 0.2 or following is gauge.THOROUGH


def test_class_shares_that_rule_the_target_out_wreck_nothing():
    y = (X[:, 2:].sum(axis=1) + 3 * X[:, 0] > 0).astype("int32")
    base, target = network(), LeakTarget(X[FEW], GROUPS[FEW], 0.1, y=y[FEW])
    with pytest.warns(kmmd.MMDWarning):
        fit(kmmd.attach(base, "features"), target, y)
    assert target.verdict == "missed" and "class shares" in target.reason
    assert "steps" not in target.reason and accuracy(base, y) > 0.92


def test_it_names_too_few_steps_and_too_low_a_rate_and_counts_the_known_rows():
    known = np.where(np.arange(2000) < 655, GROUPS[HELD], -1)
    target = LeakTarget(X[HELD], known, 0.2, y=Y[HELD])
    with pytest.warns(kmmd.MMDWarning, match="was missed"):
        fit(kmmd.attach(network(), "features"), target, epochs=2, rate=1e-4)
    assert "40 updates are too few" in target.reason and "rate of 0.0001" in target.reason
    assert "655 validation rows" in target.reason and "2,000" not in target.reason


def test_outputs_with_a_way_around_the_code_are_judged_too():
    inputs = keras.Input((5,))
    code = kmmd.Bottleneck(1, 2, kernel_initializer=keras.initializers.Identity(), name="code")
    joined = keras.layers.Concatenate()([code(inputs), inputs])
    model = kmmd.attach(keras.Model(inputs, dense(2, "softmax", "head")(joined)), "code")
    model.get_layer("head").set_weights([np.outer([0, 0, 0, 1, 1, 1], [1, 0]), np.zeros(2)])
    target = LeakTarget(X[FEW], GROUPS[FEW], 0.3)
    with pytest.warns(kmmd.MMDWarning):
        logs = fit(model, target, epochs=1, rate=0.0)
    assert logs["leak"][0] < 0.1 and target.verdict == "missed" and target.leak > 0.8
    assert target.reason.startswith("The outputs do not come from one penalised layer")


def test_harm_lowers_each_weight_that_has_risen(monkeypatch):
    first, second = kmmd.MMDRegularization(2.0, name="a"), kmmd.MMDRegularization(8.0, name="b")
    model = kmmd.attach(network(), "features", first)
    model = kmmd.attach(model, "head", second, groups=model.inputs[1])
    monkeypatch.setattr(Progress, "is_wrecked", lambda self, snapshot: True)
    target, seen = LeakTarget(X[FEW], GROUPS[FEW], 0.01), []
    watch = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: vars(target._progress).update(
            peak_accuracy=2, peak_weights=[3, 1]
        ),
        on_epoch_end=lambda *_: seen.extend(float(p.weight.numpy()) for p in (first, second)),
    )
    with pytest.warns(kmmd.MMDWarning):
        fit(model, target, epochs=1, callbacks=[watch])
    assert seen[0] >= 2 and seen[1] == 5
