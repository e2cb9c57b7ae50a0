"""`kmmd.Model`, `attach`, `strip` and `export`."""

import json

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import jax_only, python, shifted_groups
from networks import WAYS, build, dense

import kmmd
from kmmd.training.penalty import penalties

X, GROUPS = shifted_groups(30)


def sequential():
    model = keras.Sequential(name="inner")
    for layer in (keras.Input((6,)), dense(8, "tanh", "hidden"), dense(4, None, "last")):
        model.add(layer)
    return model


def nested():
    x = keras.Input((6,))
    return keras.Model(x, dense(2, None, "head")(2 * sequential()(x)))


def twice_nested():
    return keras.Sequential([keras.Input((6,)), nested()])


def with_dict():
    x = keras.Input((6,), name="x")
    return keras.Model({"x": x}, {"y": dense(2, None, "y")(dense(8, "tanh", "hidden")(x))})


@pytest.mark.parametrize("make", [sequential, nested, twice_nested, with_dict])
def test_attach_and_strip(make, tmp_path):
    base = make()
    x, both = ({"x": X}, {"x": X, "groups": GROUPS}) if make is with_dict else (X, [X, GROUPS])
    model = kmmd.attach(base, "hidden", kmmd.MMDRegularization(2.0, "gaussian"))
    assert {id(w) for w in model.trainable_weights} == {id(w) for w in base.trainable_weights}
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    h = np.tanh(X @ base.get_weights()[0])
    model(keras.tree.map_structure(keras.ops.convert_to_tensor, both))
    expected = 2 * reference.group_mmd(h, GROUPS, kmmd.kernels.Gaussian())
    assert [float(loss) for loss in model.losses] == [pytest.approx(expected, rel=1e-4)]

    plain = kmmd.strip(model)
    np.testing.assert_allclose(*(keras.tree.flatten(m(x))[0] for m in (plain, base)), atol=1e-6)
    np.testing.assert_allclose(kmmd.feature_model(model)(x), h, atol=1e-6)
    assert "kmmd" not in json.dumps(keras.saving.serialize_keras_object(plain))
    assert not penalties(base)


def with_a_decoder(form):
    """A model whose decoder alone takes the site, and all that its stripped form takes."""
    x, site = keras.Input((6,), name="x"), keras.Input((1,), name="site")
    decoded = dense(6, None, "decoder")(keras.layers.concatenate([dense(8, "tanh", "h")(x), site]))
    if form == "dict":
        return keras.Model({"x": x, "site": site}, decoded), {"x": X, "site": X[:, :1]}
    model = keras.Model([site, x], decoded)
    if form == "nested":
        outer = [keras.Input((1,), name="site"), keras.Input((6,), name="x")]
        model = keras.Model(outer, model(outer))
    return model, [X[:, :1], X]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("form", ["list", "dict", "nested"])
def test_features_need_only_their_own_inputs_and_still_take_all(form, tmp_path):
    base, everything = with_a_decoder(form)
    model, h = kmmd.attach(base, "h"), np.tanh(X @ base.get_weights()[0])
    own = {"x": X} if form == "dict" else X
    features = kmmd.feature_model(model)
    assert [x.name for x in features.inputs] == ["x"]
    features.save(tmp_path / "features.keras")
    loaded, plain = keras.saving.load_model(tmp_path / "features.keras"), kmmd.strip(features)
    assert "kmmd" not in json.dumps(keras.saving.serialize_keras_object(plain))
    kmmd.export(model, tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    for found in (
        *(each(own) for each in (features, loaded, plain)),
        features({"x": X, "site": X[:, :1]}),
        loaded.predict_on_batch(everything),
        served.features(everything),
    ):
        np.testing.assert_allclose(found, h, atol=1e-6)
    assert "kmmd" not in type(kmmd.feature_model(model, "decoder")).__module__


def test_strip_keeps_inputs_that_are_nested_in_a_dict():
    a, b = keras.Input((6,), name="a"), keras.Input((6,), name="b")
    base = keras.Model({"pair": [a, b]}, dense(2, None, "h")(a - b))
    given = {"pair": [X, X[::-1]]}
    np.testing.assert_allclose(kmmd.strip(kmmd.attach(base, "h"))(given), base(given), atol=1e-6)


@jax_only
def test_tflite_on_jax_is_refused_with_a_way_out(tmp_path):
    with pytest.raises(ValueError, match=r"\.keras file.*KERAS_BACKEND=tensorflow"):
        kmmd.export(build("attach"), tmp_path / "m.tflite")
    assert not list(tmp_path.iterdir())


def test_attach_names_the_known_layers():
    with pytest.raises(ValueError, match=r"'hiden' is not a layer.*inner/hidden, inner/last, head"):
        kmmd.attach(nested(), "hiden")


def test_attach_twice_and_at_the_output():
    once = kmmd.attach(sequential(), "last")
    assert once.output_names == ["last"]
    assert len(kmmd.attach(once, "hidden").inputs) == 3
    shared = kmmd.attach(once, "hidden", groups=once.inputs[1])
    assert len(shared.inputs) == len(penalties(shared)) == 2
    assert len(kmmd.strip(shared).inputs) == 1


def test_a_penalty_outside_the_graph_is_refused():
    x, groups = keras.Input((6,)), keras.Input((), dtype="int32")
    h = dense(8, "tanh", "hidden")(x)
    model = kmmd.Model([x, groups], dense(2, None, "head")(h))
    penalised = kmmd.MMDRegularization(name="lost")(h, groups)
    with pytest.raises(ValueError, match=r"'lost' was called.*add_loss"):
        model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="unchanged"):
        model.add_loss(0.5 * penalised)
    with pytest.raises(ValueError, match="which the model lacks"):
        kmmd.Model(x, h).add_loss(penalised)
    model.get_layer("hidden").trainable = False
    model.add_loss(penalised)
    model.add_loss(keras.ops.mean(h * h))
    model.compile("sgd", {"head": "mse"})
    assert len(model.trainable_weights) == 2
    clone = keras.models.clone_model(model)
    clone([X, GROUPS])
    assert len(clone.losses) == 2


def test_exports_load_without_kmmd(tmp_path):
    for way in WAYS:
        model = build(way)
        kmmd.export(model, tmp_path / way)
    kmmd.export(model, tmp_path / way)  # over the earlier one
    np.savez(
        tmp_path / "data.npz",
        X,
        model.predict([X, GROUPS], verbose=0),
        np.tanh(X @ model.get_weights()[0]),
    )
    script = f"""
import sys
sys.modules["kmmd"] = None
import numpy as np, tensorflow as tf
x, probabilities, features = np.load("data.npz").values()
for way in {WAYS}:
    model = tf.saved_model.load(way)
    np.testing.assert_allclose(model.serve(x), probabilities, atol=1e-5)
    np.testing.assert_allclose(model.features(x[:7]), features[:7], atol=1e-5)
"""
    python("-c", script, cwd=tmp_path)
    with pytest.raises(FileExistsError, match="not a SavedModel"):
        kmmd.export(model, tmp_path)
