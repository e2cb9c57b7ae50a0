"""`Bottleneck` and `LeakTarget`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import value_and_gradient
from networks import dense

import kmmd
from kmmd.callbacks import LeakTarget, examiner
from kmmd.evidence import verdict
from kmmd.evidence.leak import Leak
from kmmd.evidence.rows import Rows

QUIET = {"batch_size": 500, "verbose": 0, "shuffle": False}


def rows(count, seed):
    """The class is the sign of a sum, one of whose parts tells the group."""
    random = np.random.default_rng(seed)
    groups = random.integers(0, 2, count).astype("int32")
    x = (random.normal(size=(count, 3)) + np.outer(2 * groups - 1, [0, 1, 1])).astype("float32")
    return x, (2 * x[:, 0] + x[:, 1] > 0).astype("int32"), groups


(X, Y, GROUPS), (HELD_X, HELD_Y, HELD_GROUPS) = rows(5000, 0), rows(5000, 1)


def build(weight=1.0, layers="code", rate=0.02, **options):
    start = keras.initializers.GlorotUniform(1)
    code = kmmd.Bottleneck(1, 4, saturation_cost=0.01, kernel_initializer=start, name="code")
    base = keras.Sequential(
        [keras.Input((3,)), dense(8, "relu", "hidden"), code, dense(2, "softmax", "head")]
    )
    model = kmmd.attach(
        base, layers, kmmd.MMDRegularization(weight, estimator="unbiased", name="mmd"), **options
    )
    model.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", jit_compile=True)
    return model


def accuracy(model):
    return np.mean(np.argmax(kmmd.strip(model)(HELD_X), axis=1) == HELD_Y)


@pytest.mark.parametrize("policy", ["float32", "mixed_bfloat16"])
def test_the_code_takes_exactly_its_values(policy, tmp_path):
    keras.config.set_dtype_policy(policy)
    try:
        layer = kmmd.Bottleneck(2, 6, name="code")
        model = keras.Sequential([keras.Input((3,)), dense(8, None, "hidden"), layer])
    finally:
        keras.config.set_dtype_policy("float32")
    kmmd.export(model, tmp_path / "served")
    model.save(tmp_path / "model.keras")
    served = tf.saved_model.load(tmp_path / "served")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for code in (model(X, training=True), loaded.predict(X, 5000, verbose=0), served.serve(X)):
        np.testing.assert_array_equal(np.unique(code), np.float32([-1, -0.6, -0.2, 0.2, 0.6, 1]))


def test_the_gradient_passes_straight_through():
    layer = kmmd.Bottleneck(2, 4)
    layer.build((None, 3))
    _, gradient = value_and_gradient(lambda t: keras.ops.sum(layer(t)), X[:9])
    kernel = layer.kernel.numpy()
    np.testing.assert_allclose(gradient, (1 - np.tanh(X[:9] @ kernel) ** 2) @ kernel.T, atol=1e-5)


def test_it_meets_the_target_and_goes_no_further():
    model, target = build(), LeakTarget(HELD_X, HELD_GROUPS, 0.15)
    logs = model.fit([X, GROUPS], Y, epochs=25, callbacks=[target], **QUIET).history
    found = kmmd.certify(kmmd.feature_model(model)(HELD_X), HELD_GROUPS).worst.true_distance
    assert max(logs["leak"]) > 0.2 and target.target_met and 0.07 < found <= 0.15
    assert found == pytest.approx(target.leak) and accuracy(model) > 0.85
    met = [epoch for epoch, leak in enumerate(logs["leak"]) if leak <= 0.15]
    best = min(met, key=logs["task_loss"].__getitem__)
    assert float(model.get_layer("mmd").weight.numpy()) == logs["weight"][best]


def test_it_recovers_from_a_collapse_and_resumes(tmp_path):
    def wreck(epoch, logs):
        if epoch == 3:
            hidden = callback.model.get_layer("hidden")
            hidden.set_weights([0 * hidden.get_weights()[0], hidden.get_weights()[1]])

    def fit(model, first, last, file):
        data = tf.data.Dataset.from_tensor_slices((HELD_X, HELD_GROUPS)).batch(999)
        target = LeakTarget(data, max_leak=0.15, checkpoint=tmp_path / file)
        saver = keras.callbacks.ModelCheckpoint(tmp_path / f"{file}.keras")
        plan = {"initial_epoch": first, "epochs": last, "callbacks": [callback, target, saver]}
        return model.fit([X, GROUPS], Y, **plan, **QUIET).history, target

    callback = keras.callbacks.LambdaCallback(on_epoch_end=wreck)
    whole, ended = fit(build(3.0), 0, 20, "whole")
    assert (
        np.isnan(whole["leak"][3]) and whole["weight"][4] < whole["weight"][3] and ended.target_met
    )
    fit(build(3.0), 0, 9, "cut")
    rest, resumed = fit(keras.saving.load_model(tmp_path / "cut.keras"), 9, 20, "cut")
    assert rest["weight"] == pytest.approx(whole["weight"][9:], rel=1e-3)
    assert resumed.leak == pytest.approx(ended.leak, abs=1e-3)


def test_a_constant_model_is_no_success():
    model, target = build(rate=0.0), LeakTarget(HELD_X, HELD_GROUPS, 1.0)
    model.get_layer("head").bias.assign([50.0, 0.0])
    with pytest.warns(kmmd.MMDWarning, match="was missed.*predicted a constant"):
        model.fit([X, GROUPS], Y, epochs=2, callbacks=[target], **QUIET)
    assert not target.target_met


def test_continuous_features_labels_and_a_data_set_in_the_form_of_fit():
    model = build(layers=["hidden", "code"], labels=keras.Input((), dtype="int32", name="labels"))
    held = tf.data.Dataset.from_tensor_slices(((HELD_X, HELD_GROUPS, HELD_Y), HELD_Y)).take(800)
    target = LeakTarget(held.batch(100), max_leak=0.001)
    with pytest.warns(kmmd.MMDWarning) as told:
        model.fit([X, GROUPS, Y], Y, epochs=2, callbacks=[target], **QUIET)
    said = " ".join(str(warning.message) for warning in told)
    assert "finer than" in said and "within the class" in said and f"{target.leak:.3f}" in said
    assert not target.target_met and target.leak > 0.5  # the free layer's, which two epochs leave


def test_each_penalty_of_a_subclassed_model_follows_its_own_leak():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = (kmmd.MMDRegularization(name=name) for name in "ab")
            self.head = dense(1, None, "head")

        def call(self, inputs):
            x, groups = inputs
            clean, leaky = keras.ops.sign(x[:, :1]), keras.ops.sign(x[:, 1:])
            return self.head(self.first(clean, groups) + self.second(leaky, groups))

    model, seen = Net(), []
    model.compile("sgd", "mse")
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: seen.append(
            [float(p.weight.numpy()) for p in (model.first, model.second)]
        )
    )
    target = LeakTarget(HELD_X, HELD_GROUPS, 0.1)
    with pytest.warns(kmmd.MMDWarning, match="was missed"):
        model.fit([X, GROUPS], Y, callbacks=[target, watch], **QUIET)
    assert seen[0][0] < max(target._progress.scale, 1) < seen[0][1]


def test_the_verdict_on_a_code_allows_for_the_luckiest_epoch():
    rows = Rows.read(np.arange(1200) % 2, 1200)
    lucky = Leak(0.19, 0.12, 0.245, rows.strata[0].target(0), "histogram")
    allowed = examiner._allowing_for_the_choice(lucky, rows)
    assert allowed.high == pytest.approx(0.19 + 2.65 / 1200**0.5)
    assert verdict.judge(lucky, 0.2, 1200).is_met and not verdict.judge(allowed, 0.2, 1200).is_met
