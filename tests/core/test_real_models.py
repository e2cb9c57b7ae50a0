"""Streams, several layers, predicted classes, and mistakes that must not pass in silence."""

import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import reference
import tensorflow as tf
from helpers import shifted_groups, tensorflow_only
from networks import build, dense

import kmmd
from kmmd.callbacks import WarmUp
from kmmd.kernels import Gaussian

X, GROUPS = shifted_groups(48, groups=2)
Y = (X[:, 0] > 0).astype("int32")
QUIET = {"verbose": 0, "shuffle": False}
Dataset = tf.data.Dataset


def network():
    inner = keras.Sequential([keras.Input((6,)), dense(8, "tanh", "a"), dense(5, "tanh", "b")])
    return keras.Sequential([keras.Input((6,)), inner, dense(2, "softmax", "head")])


def added_loss(model, *inputs):
    model(keras.tree.map_structure(keras.ops.convert_to_tensor, list(inputs)))
    return sum(map(float, model.losses))


def equation_3():
    return kmmd.MMDRegularization(kernel="gaussian")


def test_dan_and_dsan_are_one_call(tmp_path):
    base = network()
    a, b = (np.asarray(kmmd.feature_model(base, name)(X)) for name in "ab")
    dan = kmmd.attach(base, ["a", "b"], equation_3())
    expected = sum(reference.group_mmd(h, GROUPS, Gaussian()) for h in (a, b))
    assert len(dan.inputs) == 2 and added_loss(dan, X, GROUPS) == pytest.approx(expected, 1e-4)
    with pytest.warns(kmmd.MMDWarning, match="those of 'a', not of 'b'"):
        np.testing.assert_allclose(kmmd.feature_model(dan)(X), a, atol=1e-6)

    said = np.asarray(base(X))
    sure = said * (said.max(axis=1, keepdims=True) >= 0.55)
    dsan = kmmd.attach(base, "b", equation_3(), labels="predicted", confidence=0.55)
    dsan.save(tmp_path / "dsan.keras")
    dsan = keras.saving.load_model(tmp_path / "dsan.keras")
    expected = reference.group_mmd(b, GROUPS, Gaussian(), labels=sure)
    assert not sure.all() and added_loss(dsan, X, GROUPS) == pytest.approx(expected, 1e-4)
    np.testing.assert_allclose(kmmd.strip(dsan)(X), said, atol=1e-6)


def test_streams_of_unknown_length_with_dicts_and_two_outputs():
    def stream(start):
        counts = Dataset.range(start, start + 10**9).filter(lambda _: True)
        return counts.map(lambda i: {"n": tf.cast([i], "float32"), "z": tf.random.normal([2])})

    source = stream(1).map(lambda x: (x, {"class": 1, "size": x["z"][:1]}))
    batches = kmmd.domain_batches(
        source, [stream(-9000), stream(5000)], batch_size=13, steps=3, seed=0, shuffle_buffer=4
    )
    epochs = [list(batches.as_numpy_iterator()) for _ in range(2)]
    for (x, groups), y, weight in epochs[0]:
        assert groups.tolist() == [0, 1, 2] * 4 and weight.tolist() == [3, 0, 0] * 4
        assert (y["class"] == (groups == 0)).all() and ((x["n"][:, 0] < 0) == (groups == 1)).all()
    seen = [{n for batch in epoch for n in batch[0][0]["n"].ravel()} for epoch in epochs]
    assert len(batches) == 3 and not seen[0] & seen[1]  # an epoch goes on where the last stopped

    inputs = {"n": keras.Input((1,), name="n"), "z": keras.Input((2,), name="z")}
    h = dense(4, "tanh", "hidden")(keras.layers.concatenate([inputs["n"] / 1e4, inputs["z"]]))
    base = keras.Model(
        inputs, {"class": dense(2, "softmax", "class")(h), "size": dense(1, None, "size")(h)}
    )
    model = kmmd.attach(base, "hidden", kmmd.MMDRegularization(3.0, "gaussian", name="mmd"))
    model.compile(
        "adam",
        {"class": "sparse_categorical_crossentropy", "size": "mse"},
        metrics={"class": "accuracy"},
    )
    logs = model.fit(batches.prefetch(1), epochs=2, **QUIET).history
    assert model.get_compile_config()["weighted_metrics"] == {"class": "accuracy"}
    assert logs["task_loss"] == pytest.approx(
        np.array(logs["loss"]) - 3 * np.array(logs["mmd"]), abs=1e-5
    )
    assert logs["task_loss"] == pytest.approx(
        np.add(logs["class_loss"], logs["size_loss"]), abs=1e-5
    )


@tensorflow_only
def test_streams_feed_the_workers(tmp_path):
    source, target = Dataset.from_tensor_slices((X, Y)), Dataset.from_tensor_slices(X + 1)
    batches = kmmd.domain_batches(source, target, batch_size=32, seed=0)
    history = kmmd.workers.fit(
        build("attach"), batches, epochs=2, checkpoint=tmp_path, verbose=False
    )
    assert len(batches) == 3 and history[1]["mmd"] > 0
    with pytest.raises(ValueError, match="x alone"):
        kmmd.domain_batches(source, source)
    with pytest.raises(ValueError, match="`steps`"):
        kmmd.domain_batches(source.repeat(), target)


def test_balanced_batches_feed_a_labels_input_from_frames_and_dicts():
    known = np.where(np.arange(48) < 5, -1, Y)
    batches = kmmd.balanced_batches(pd.DataFrame(X), known, GROUPS, 48, labels=known, seed=0)
    (x, groups, labels), _, weight = batch = next(batches.as_numpy_iterator())[:3]
    assert ((labels == -1) == (weight == 0)).all()
    labels_input = keras.Input((), dtype="int32", name="labels")
    model = kmmd.attach(
        keras.Sequential([keras.Input((6,)), keras.layers.Identity(name="h")]),
        "h",
        equation_3(),
        labels=labels_input,
    )
    expected = reference.group_mmd(x, groups, Gaussian(), labels=labels)
    assert added_loss(model, *batch[0]) == pytest.approx(expected, 1e-4)
    nested = kmmd.balanced_batches({"x": X}, [Y, X[:, :2]], GROUPS, 48)
    (x, _), (first, second), _ = next(nested.as_numpy_iterator())
    assert (first == (x["x"][:, 0] > 0)).all() and (second == x["x"][:, :2]).all()


@pytest.mark.parametrize("y", [np.where(GROUPS, -1.0, Y), 2 * Y - 1])
def test_doubtful_marks_of_unlabelled_rows(y):
    with pytest.raises(ValueError, match="not clear whether a `y` of -1"):
        kmmd.balanced_batches(X, y, GROUPS)
    batches = kmmd.balanced_batches(X, y, GROUPS, 48, labelled=np.ones(48))
    assert sorted(next(batches.as_numpy_iterator())[1]) == sorted(y)


@pytest.mark.parametrize(
    "form",
    [
        lambda g: pd.cut(g, 2),
        lambda g: pd.Series(pd.to_datetime(g, unit="D")),
        lambda g: pd.Series(pd.to_datetime(g, unit="D", utc=True)),
        lambda g: [("a", i) for i in g],
        lambda g: g.astype(np.dtypes.StringDType()),
        lambda g: pd.array(g, "Int64"),
    ],
)
def test_groups_as_pandas_holds_them(form):
    assert float(kmmd.group_mmd(X, form(GROUPS))) == pytest.approx(
        reference.group_mmd(X, GROUPS, Gaussian()), 1e-4
    )
    assert kmmd.certify(Y, form(GROUPS)).leak == kmmd.certify(Y, GROUPS).leak


@pytest.mark.parametrize("absent", [None, np.nan, pd.NA, pd.NaT])
@pytest.mark.parametrize("container", [list, pd.Series, lambda x: np.array(x, object)])
def test_a_missing_group_is_named(absent, container):
    groups = container(["a", "b", absent, "a"])
    for call in (kmmd.group_mmd, lambda x, g: kmmd.balanced_batches(x, x, g)):
        with pytest.raises(ValueError, match=r"`groups`.*row 2"):
            call(X[:4], groups)
    assert kmmd.certify([0, 1, 0, 1], groups).rows == 3  # to the evidence, that group is unknown


def test_frames_masks_and_dummies():
    first, second = (
        pd.DataFrame(part, columns=list("abcdef"))
        for part in (X[:24] * np.arange(6, dtype="float32"), X[24:])
    )
    assert float(kmmd.mmd(first, second.iloc[:, ::-1])) == float(kmmd.mmd(first, second))
    with pytest.raises(ValueError, match="must have the columns of"):
        kmmd.two_sample_test(first, second.set_axis(list("bacdeg"), axis=1))
    with pytest.raises(ValueError, match="no masked entries"):
        kmmd.group_mmd(np.ma.masked_greater(X, 2), GROUPS)
    for groups in (pd.get_dummies(np.arange(48) % 3, drop_first=True), 2 * GROUPS - 1):
        with pytest.warns(kmmd.MMDWarning, match="of the 48 rows were left out"):
            kmmd.group_mmd(X, groups)


def told(model, inputs, y=Y, **options):
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(inputs, y, 48, **QUIET, **options)
    return " ".join(str(w.message) for w in caught if w.category is kmmd.MMDWarning)


def test_a_compiled_step_warns_of_what_an_eager_call_refuses():
    assert "not whole numbers" in told(kmmd.attach(network(), "b"), [X, X[:, 0]])
    wide = kmmd.attach(network(), "b", groups=keras.Input((2,)))
    assert "not one-hot" in told(wide, [X, np.c_[GROUPS, Y]])


def test_the_true_cause_is_named():
    layer, h = kmmd.MMDRegularization(kernel="gaussian"), np.tile(X, (20, 1))
    for cell, sign, advice in (
        (np.nan, "not_finite", "missing values"),
        (1e6, "too_wide", "outlying"),
    ):
        layer.metrics[0].reset_state()
        h[1, 0] = cell
        with pytest.warns(kmmd.MMDWarning, match=advice):
            layer(keras.ops.convert_to_tensor(h), np.tile(GROUPS, 20))
        assert list(layer.problems()) == [sign]
    base = network()
    base.layers[0].get_layer("a").trainable = False
    assert "no trainable weight" in told(kmmd.attach(base, "a"), [X, GROUPS])


def test_padding_under_a_keras_mask_changes_nothing():
    embedding, tokens = (
        keras.layers.Embedding(4, 2, mask_zero=True),
        np.random.default_rng(0).integers(0, 4, (48, 3)),
    )
    values = []
    for padding in (0.0, 50.0):
        embedding.build()
        embedding.set_weights([np.r_[[[padding] * 2], X[:3, :2]]])
        layer = kmmd.MMDRegularization(kernel="gaussian")
        layer(embedding(tokens), GROUPS)
        values.append(
            [float(layer.losses[0]), float(kmmd.MMDLoss()(X.reshape(48, 3, 2), embedding(tokens)))]
        )
    assert values[0] == pytest.approx(values[1])


def test_a_ramp_survives_a_checkpoint_and_early_stopping(tmp_path):
    def weight():
        return float(model.get_layer("mmd").weight.numpy())

    seen, model = [], build("attach", weight=4)
    saver = keras.callbacks.ModelCheckpoint(tmp_path / "m.weights.h5", save_weights_only=True)
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(weight()))
    model.fit(
        [X, GROUPS], Y, 48, epochs=3, callbacks=[WarmUp(8, shape="sigmoid"), saver, watch], **QUIET
    )
    assert seen == pytest.approx([4 * (2 / (1 + np.exp(-10 * step / 8)) - 1) for step in range(3)])
    model.load_weights(tmp_path / "m.weights.h5")
    assert weight() == seen[-1]
    first_is_best = keras.callbacks.EarlyStopping(
        "loss", mode="min", min_delta=99, patience=9, restore_best_weights=True
    )
    model.fit([X, GROUPS], Y, 48, epochs=2, callbacks=[WarmUp(8), first_is_best], **QUIET)
    assert weight() == 4
    assert len(model.evaluate([X, GROUPS], Y, 48, verbose=0)) == 2  # task_loss is in no list


def test_flags_of_inputs_and_a_train_step_are_not_lost():
    x = keras.Input((6,), sparse=True)
    model = kmmd.attach(keras.Model(x, dense(2, None, "h")(x)), "h")
    assert model.inputs[0].sparse and kmmd.strip(model).inputs[0].sparse
    with pytest.raises(ValueError, match="is sparse"):
        kmmd.export(model, "unused")

    class Own(keras.Model):
        def train_step(self, *data):
            return {}

    x = keras.Input((6,))
    with pytest.raises(ValueError, match="`train_step` of its own"):
        kmmd.attach(Own(x, dense(2, None, "h")(x)), "h")
    model = kmmd.Model(x, dense(2, None, "h")(x))
    model.add_loss([keras.ops.mean(x), keras.ops.max(x)])
    assert added_loss(model, X) == pytest.approx(X.mean() + X.max())
