"""The autoencoder and the generator as Keras models."""

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from helpers import tensorflow_only
from scipy.special import expit
from sklearn.datasets import load_digits

import kmmd
from kmmd.models import Autoencoder, Generator

IMAGES = (load_digits().images[:120] * 15).astype("float32")
QUIET = {"shuffle": False, "verbose": 0}


@tensorflow_only
def test_contraction_is_the_squared_jacobian_and_a_linear_mmd():
    model, x = Autoencoder((8, 8), 5, max_value=1), tf.constant(IMAGES[:1] / 255)
    with tf.GradientTape() as tape:
        tape.watch(x)
        code = model.encoder(x)
    contraction = float(model.squared_jacobian(code))
    assert contraction == pytest.approx(np.square(tape.jacobian(code, x)).sum(), rel=1e-5)

    # Appendix 4.2: the codes after a small step along each pixel, laid end to end.
    step = 1e-2
    moved = model.encoder(x + step * tf.reshape(tf.eye(64), (64, 8, 8)))
    distance = kmmd.mmd(tf.tile(code, (1, 64)), tf.reshape(moved, (1, -1)), kernel="linear")
    assert float(distance) == pytest.approx(step**2 * contraction, rel=2e-3)


def test_the_autoencoder_loss_and_its_fresh_noise():
    model = Autoencoder(
        (8, 8), 5, denoise=True, penalty=kmmd.MMDRegularization(7.0, "gaussian", name="mmd")
    )
    model.compile(keras.optimizers.SGD(0.0))
    noisy = np.asarray(model.corrupt(keras.ops.convert_to_tensor(IMAGES)))
    logs = model.fit(IMAGES, batch_size=120, epochs=2, **QUIET).history
    drawn, x = np.asarray(model(noisy), float), IMAGES / 255
    entropy = -np.sum(x * np.log(drawn) + (1 - x) * np.log(1 - drawn)) / 120
    distance = float(kmmd.mmd(model.encoder(IMAGES), model.encoder(noisy))) / 2
    assert [logs["loss"][0], logs["mmd"][0]] == pytest.approx(
        [entropy + 7 * distance, distance], 1e-4
    )
    assert np.mean(noisy[IMAGES > 0] == 0) == pytest.approx(0.3, abs=0.03)
    assert logs["mmd"][1] != logs["mmd"][0]


@pytest.mark.parametrize("kind", ["autoencoder", "generator"])
def test_an_update_follows_the_gradient_of_the_loss(kind):
    def loss(values):
        """In float64, for the trainable weights laid end to end."""
        ends = np.cumsum([w.size for w in start])[:-1]
        a, b, c, d = (
            v.reshape(w.shape) for v, w in zip(np.split(values, ends), start, strict=True)
        )
        x = IMAGES.reshape(120, -1).astype(float) / 255
        if kind == "generator":
            made = expit(np.maximum(model.h.numpy() @ a + b, 0) @ c + d)
            return reference.mmd(x, made, kernel)
        clean, noisy = (expit(rows @ a + b) for rows in (x, corrupted.reshape(120, -1) / 255))
        logits = clean @ c + d
        entropy = np.sum(np.logaddexp(0, logits) - x * logits) / 120
        return entropy + 500 * reference.mmd(clean, noisy, kernel) / 2

    kernel, optimizer = kmmd.kernels.Gaussian(2.0), keras.optimizers.SGD(1.0)
    if kind == "generator":
        model = Generator((8, 8), 3, (4,), samples=30)
        model.compile(optimizer, kmmd.MMDLoss(kernel))
    else:
        model = Autoencoder((8, 8), 5, penalty=kmmd.MMDRegularization(500.0, kernel, "biased"))
        model.compile(optimizer)
        corrupted = np.asarray(model.corrupt(keras.ops.convert_to_tensor(IMAGES)), float)
    start = [w.numpy() for w in model.trainable_weights]
    logs = model.fit(IMAGES, batch_size=120, validation_data=(IMAGES,), **QUIET).history
    before, after = (
        np.concatenate([np.ravel(w) for w in weights]).astype(float)
        for weights in (start, model.trainable_weights)
    )
    assert logs["loss"] == pytest.approx([loss(before)], rel=1e-4) and logs["val_loss"][0] > 0
    directions = np.random.default_rng(0).normal(size=(3, len(before)))
    slopes = reference.slopes(loss, before, directions)
    np.testing.assert_allclose(directions @ (before - after), slopes, rtol=1e-2)
    assert int(model.updates.numpy()) == 1


def coded():
    autoencoder = Autoencoder((8, 8), 4, hidden=(9,), code="sphere", code_noise=0.1)
    return Generator(width=3, samples=20, redraw_every=2, autoencoder=autoencoder)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Autoencoder(
            (8, 8), 5, contraction=0.1, penalty=kmmd.MMDRegularization(50, "gaussian")
        ),
        coded,
    ],
)
def test_resuming_from_a_file_and_exporting(make, tmp_path):
    model = make()
    model.compile()
    model.fit(IMAGES, batch_size=40, **QUIET)
    model.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, again):
        each.fit(IMAGES, batch_size=40, **QUIET)
    for first, second in zip(model.trainable_weights, again.trainable_weights, strict=True):
        np.testing.assert_array_equal(first, second)
    kmmd.export(again, tmp_path / "served")
    x = IMAGES[:4] if isinstance(model, Autoencoder) else np.ones((4, 3), "float32")
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(x), model(x), atol=1e-5)


def test_h_changes_after_exactly_200_updates(tmp_path):
    def fit(model, steps, **options):
        data = tf.data.Dataset.from_tensors(IMAGES[:20]).repeat()
        return model.fit(data, steps_per_epoch=steps, **QUIET, **options).history["loss"]

    def make(steps_per_execution):
        model = Generator((8, 8), 3, (4,), samples=10)
        # Nothing is learnt, so the loss changes exactly when h does.
        model.compile(keras.optimizers.SGD(0.0), steps_per_execution=steps_per_execution)
        return model

    model, seen = make(1), []
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(watch.model.h.numpy())
    )
    losses = fit(model, 150, epochs=3, callbacks=[watch])
    assert [i for i in range(1, 450) if (seen[i] != seen[i - 1]).any()] == [200, 400]
    assert -1 <= seen[0].min() < -0.5 < 0.5 < seen[0].max() <= 1

    fast = make(30)
    assert fit(fast, 150, epochs=2) == pytest.approx(losses[:2], rel=1e-5)
    fast.save(tmp_path / "model.keras")
    again = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(again.h, seen[299])
    assert fit(again, 150) == pytest.approx(losses[2:], rel=1e-5)
    np.testing.assert_array_equal(again.h, seen[449])


def test_clear_refusals():
    model = Autoencoder((8, 8), 5)
    model.compile()
    with pytest.raises(ValueError, match="`max_value`, 255"):
        model.fit(IMAGES / 255)
    with pytest.raises(ValueError, match=r"`image_shape`, \(8, 8\)"):
        model.fit(IMAGES[:, :7], verbose=0)
