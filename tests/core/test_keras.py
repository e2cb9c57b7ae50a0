"""The layer, the loss and the metrics in `fit`."""

import warnings

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import BACKEND, python, shifted_groups
from networks import WAYS, build

import kmmd
from kmmd import kernels
from kmmd.engine.estimate import Plan

X, GROUPS = shifted_groups(50)
Y = (X[:, 0] > 0).astype("int32")


def hidden(model, x):
    return np.asarray(keras.ops.cast(kmmd.feature_model(model)(x), "float32"))


@pytest.mark.parametrize(
    ("way", "jit", "dataset", "policy"),
    [
        ("layer", True, False, "mixed_float16"),
        ("layer", False, True, "float32"),
        ("add_loss", True, True, "mixed_bfloat16"),
        ("add_loss", False, False, "float32"),
        ("attach", True, True, "float32"),
        ("attach", False, False, "mixed_float16"),
    ],
)
def test_fit_logs_and_lowers_the_mmd(way, jit, dataset, policy):
    keras.config.set_dtype_policy(policy)
    try:
        model = build(way, weight=5, optimizer=keras.optimizers.Adam(0.03), jit_compile=jit)
    finally:
        keras.config.set_dtype_policy("float32")
    before = reference.group_mmd(hidden(model, X), GROUPS, kernels.Gaussian())
    data = {"x": [X, GROUPS], "y": Y, "batch_size": 32}
    if dataset:
        data = {"x": tf.data.Dataset.from_tensor_slices(((X, GROUPS), Y)).batch(32)}
    model.fit(**data, epochs=15, shuffle=False, verbose=0)
    h = hidden(model, X)
    assert reference.group_mmd(h, GROUPS, kernels.Gaussian()) < 0.7 * before
    parts = [
        reference.group_mmd(h[s], GROUPS[s], kernels.Gaussian()) for s in (slice(32), slice(32, 50))
    ]
    logs = model.evaluate(**data, return_dict=True, verbose=0)
    assert logs["mmd"] == pytest.approx(np.average(parts, weights=[32, 18]), rel=0.02)


def identity_model(**options):
    x, groups = keras.Input((1,)), keras.Input(())
    features = keras.layers.Dense(1, kernel_initializer="ones", use_bias=False)(x)
    model = keras.Model(
        [x, groups], kmmd.MMDRegularization(name="mmd", **options)(features, groups)
    )
    model.compile(keras.optimizers.SGD(0.0), "mse")
    return model


def test_the_raw_value_is_logged_and_a_new_weight_needs_no_retrace(monkeypatch):
    model = identity_model(weight=3, kernel=kernels.Gaussian(2**0.5))
    x = np.float32([[0], [1], [2], [3]])
    data = {"x": [x, np.float32([256, 256, 257, 257])], "y": x, "shuffle": False, "verbose": 0}
    batches = []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: batches.append(logs)
    )
    logs = model.fit(**data, callbacks=[watch]).history
    assert float(batches[0]["mmd"]) == pytest.approx(0.581188)
    assert logs == {"mmd": [pytest.approx(0.581188)], "loss": [pytest.approx(3 * 0.581188)]}

    monkeypatch.setattr(Plan, "estimate", None)  # tracing again would now fail
    model.get_layer("mmd").weight = 2
    assert model.fit(**data).history["loss"] == [pytest.approx(2 * 0.581188)]
    losses = model.fit(**data, epochs=4, callbacks=[kmmd.callbacks.WarmUp(epochs=2)]).history[
        "loss"
    ]
    assert np.array(losses) / 0.581188 == pytest.approx([0, 1, 2, 2], abs=1e-5)

    model.optimizer.iterations.assign(0)
    twice = {**data, "x": [np.tile(x, (4, 1)), np.tile(data["x"][1], 4)], "y": np.tile(x, (4, 1))}
    loss = model.fit(**twice, batch_size=4, callbacks=[kmmd.callbacks.WarmUp(4)]).history["loss"]
    assert loss[0] / 0.581188 == pytest.approx(np.mean([0, 0.5, 1, 1.5]), abs=1e-5)
    assert float(model.get_layer("mmd").weight.numpy()) == 2
    with pytest.raises(TypeError, match="not callable"):  # and it does fail
        model.evaluate(data["x"], x, verbose=0)


def test_problems_are_told():
    model = identity_model(kernel=kernels.Gaussian(1.0), estimator="unbiased")
    x = np.random.default_rng(0).normal(size=(64, 1)).astype("float32")
    mixed = np.arange(64) % 2

    def told(x, groups):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            logs = model.fit([x, groups], x, 32, shuffle=False, verbose=0).history
        assert np.isfinite(logs["loss"]).all()
        return " ".join(str(w.message) for w in caught if w.category is kmmd.MMDWarning)

    assert told(x, mixed) == ""
    assert told(x, np.r_[7, mixed[1:]]) == ""  # a group of one row is passed over
    assert "one group" in told(x, np.sort(mixed))
    assert "far too large" in told(x * 1e-4, mixed)
    assert "far too small" in told(x * 1e5, mixed)
    assert "collapsed" in told(x * 0, mixed)
    assert "whole numbers" in told(x, mixed + 0.5)


@pytest.mark.parametrize("estimator", [kmmd.estimators.Block(25), "fourier"], ids=str)
def test_linear_time_estimators_draw_anew_at_each_step(estimator):
    model = build("layer", estimator=estimator, optimizer=keras.optimizers.SGD(0.0))
    logs = model.fit([X, GROUPS], Y, 50, epochs=8, shuffle=False, verbose=0).history["mmd"]
    exact = "biased" if estimator == "fourier" else "unbiased"
    expected = reference.group_mmd(hidden(model, X), GROUPS, kernels.Gaussian(), exact)
    assert np.mean(logs) == pytest.approx(expected, rel=0.1)
    assert len(set(logs)) == 8 and np.std(logs) > 0.01 * expected
    expected = reference.mmd(X, X + 1, kernels.Gaussian(), exact, from_x=True)
    assert float(kmmd.MMDLoss("gaussian", estimator)(X, X + 1)) == pytest.approx(expected, rel=0.2)


def test_labels_and_weights_in_the_layer():
    weight = np.linspace(0.1, 1, 50, dtype="float32")
    inputs = [keras.Input((6,)), keras.Input((3,)), keras.Input((2,)), keras.Input(())]
    model = keras.Model(inputs, kmmd.MMDRegularization(2.0, "gaussian")(*inputs))
    model.compile(loss="mse")
    soft = np.eye(2)[Y] * 0.8 + 0.1
    logs = model.evaluate([X, np.eye(3)[GROUPS], soft, weight], X, 50, verbose=0, return_dict=True)
    expected = reference.group_mmd(X, GROUPS, kernels.Gaussian(), sample_weight=weight, labels=soft)
    assert logs["loss"] == pytest.approx(2 * expected, rel=1e-4)


def test_all_ways_survive_a_file_in_a_new_process(tmp_path):
    losses = []
    for way in WAYS:
        model = build(way, weight=3, kernel=kernels.Laplacian() + 2 * kernels.Gaussian(2.0))
        model.fit([X, GROUPS], Y, 50, verbose=0)
        model.save(tmp_path / f"{way}.keras")
        losses += model.fit([X, GROUPS], Y, 50, epochs=2, verbose=0).history["loss"]
    np.savez(tmp_path / "data.npz", X, GROUPS, Y)
    script = f"""
import kmmd, keras, numpy as np
x, groups, y = np.load("data.npz").values()
for way in {WAYS}:
    model = keras.saving.load_model(way + ".keras")
    assert model.output_names == ["head"]
    print(*model.fit([x, groups], y, 50, epochs=2, verbose=0).history["loss"])
"""
    assert list(map(float, python("-c", script, cwd=tmp_path).stdout.split())) == pytest.approx(
        losses, 1e-4
    )


def test_loss_in_a_plain_compile(tmp_path):
    noise = np.random.default_rng(0).uniform(-1, 1, (50, 3)).astype("float32")
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(6)])
    model.compile(
        keras.optimizers.Adam(0.05), kmmd.MMDLoss("gaussian", sqrt=True), jit_compile=True
    )
    losses = model.fit(noise, X + 2, 32, epochs=40, verbose=0).history["loss"]
    assert losses[-1] < 0.6 * losses[0]
    model.save(tmp_path / "model.keras")
    weight = np.linspace(0, 1, 50)
    found = keras.saving.load_model(tmp_path / "model.keras").evaluate(noise, X, 50, 0, weight)
    made = np.asarray(model(noise))
    expected = reference.mmd(X, made, kernels.Gaussian(), "biased", weight, weight, from_x=True)
    assert found == pytest.approx(expected**0.5, rel=1e-4)


def test_loss_tells_of_a_dead_bandwidth():
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(6)])
    model.compile("sgd", kmmd.MMDLoss(kernels.Gaussian(1e-3)), jit_compile=BACKEND == "jax")
    with pytest.warns(kmmd.MMDWarning, match="far too small"):
        model.fit(X, X, 25, verbose=0)


@pytest.mark.parametrize("jit", [True, False])
def test_metrics_cover_the_whole_set(jit, tmp_path):
    h, groups = shifted_groups(300)
    h, groups = h[np.argsort(groups)], np.sort(groups)  # no batch holds them all
    x = keras.Input((6,))
    model = keras.Model(x, [keras.layers.Identity(name=name)(x) for name in "ab"])
    metrics = [
        [kmmd.metrics.GroupMMD(name="g", capacity=400)],
        [kmmd.metrics.MMD(name="m", capacity=400)],
    ]
    model.compile(loss=lambda y, p: 0 * p[:, 0], metrics=metrics, jit_compile=jit)
    for _ in range(2):
        logs = model.evaluate(h, [groups, h[::-1] * 1.5], 64, verbose=0, return_dict=True)
        assert logs["a_g"] == pytest.approx(
            reference.group_mmd(h, groups, kernels.Gaussian()), 1e-4
        )
        assert logs["b_m"] == pytest.approx(reference.mmd(h * 1.5, h, kernels.Gaussian()), 1e-4)


def test_metric_refuses_to_drop_rows():
    metric = keras.metrics.deserialize(keras.metrics.serialize(kmmd.metrics.GroupMMD(capacity=60)))
    for _ in range(2):
        metric.update_state(GROUPS, X)
    with pytest.raises(ValueError, match=r"`capacity`.*100"):
        metric.result()


def test_balanced_batches():
    groups = np.repeat(["source", "target", "third"], [30, 12, 3])
    x, y = np.arange(45.0)[:, None], np.where(groups == "target", -1, 1)
    dataset = kmmd.balanced_batches(x, y, groups, 10, seed=0)
    epochs = [list(dataset.as_numpy_iterator()) for _ in range(2)]
    for (_, ids), labels, weight in epochs[0]:
        assert np.bincount(ids).tolist() == [3, 3, 3]
        assert (weight == np.where(ids == 1, 0, 1.5)).all() and (labels == (ids != 1)).all()
    seen = [np.concatenate([batch[0][0] for batch in epoch]).ravel() for epoch in epochs]
    assert len(dataset) == 10 and set(seen[0]) == set(range(45)) and (seen[0] != seen[1]).any()
    with pytest.raises(ValueError, match="at least the number of groups, 3"):
        kmmd.balanced_batches(x, y, groups, 2)
