"""KerasHub tasks keep their preprocessors. The backbones are tiny ones with random weights."""

import json
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import examples, python

import kmmd

keras_hub = pytest.importorskip("keras_hub", reason="needs the extra kmmd[hub]")

RANDOM = np.random.default_rng(0)
GROUPS, Y = np.arange(80) % 2, RANDOM.integers(0, 2, 80)
WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "a", "dog"]
LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
Dataset = tf.data.Dataset
SERVE_TEXTS = """
import sys, tensorflow as tf, tensorflow_text
served = tf.saved_model.load("served")
print(served.serve(tf.constant(sys.argv[1:])).numpy().tolist())
"""


def image_task():
    backbone = keras_hub.models.ResNetBackbone(
        [64], [3], [64], [1], [1], "basic_block", image_shape=(8, 8, 3)
    )
    converter = keras_hub.layers.ResNetImageConverter((8, 8), scale=1 / 60, offset=[-2, -1, -3])
    preprocessor = keras_hub.models.ResNetImageClassifierPreprocessor(converter)
    task = keras_hub.models.ResNetImageClassifier(backbone, 2, preprocessor)
    return task, "pooler", RANDOM.integers(0, 256, (80, 13, 11, 3)).astype("float32")


def text_task():
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    backbone = keras_hub.models.BertBackbone(len(vocabulary), 1, 1, 8, 8, max_sequence_length=9)
    tokenizer = keras_hub.models.BertTokenizer(vocabulary, lowercase=True)
    preprocessor = keras_hub.models.BertTextClassifierPreprocessor(tokenizer, 9)
    task = keras_hub.models.BertTextClassifier(backbone, 2, preprocessor)
    for weight in task.trainable_weights:
        if weight.ndim > 1:  # BERT's own first values are too small to tell texts apart
            weight.assign(RANDOM.normal(0, 0.5, weight.shape))
    texts = [" ".join(RANDOM.choice(WORDS, 3 + i % 7)).title() for i in range(80)]
    return task, "pooled_dense", texts


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.fixture(scope="module", params=[image_task, text_task])
def trained(request):
    """A task, its raw rows, the attached model after a fit under `LeakTarget`, and the callback."""
    keras.utils.set_random_seed(0)
    task, layer, x = request.param()
    model, before = kmmd.attach(task, layer), task.predict_on_batch(x)
    close(model.predict([x, GROUPS], verbose=0), before)
    model.compile(keras.optimizers.Adam(0.01), LOSS)
    target = kmmd.callbacks.LeakTarget(x, GROUPS, 0.5)
    with warnings.catch_warnings(action="ignore", category=kmmd.MMDWarning):  # of so few rows
        model.fit([x, GROUPS], Y, 20, 6, 0, [target], validation_split=0.25)
    assert not np.allclose(task.predict_on_batch(x), before, atol=1e-3)
    return task, x, model, target


def test_every_way_to_feed_it_preprocesses(trained):
    task, x, model, target = trained
    expected = task.predict(x, verbose=0)
    assert np.ptp(expected[:, 0]) > 0.01 and 0 <= target.leak <= 1
    assert {"leak", "val_task_loss"} <= set(model.history.history)
    close(model.predict_on_batch([np.asarray(x), GROUPS]), expected)
    close(kmmd.strip(model).predict(x, verbose=0), expected)
    features = kmmd.feature_model(model).predict(x, 40, verbose=0)
    close(task.output_dense(features), expected)

    batches = kmmd.balanced_batches(x, Y, GROUPS, 20)
    for logs in (
        model.evaluate([x, GROUPS], Y, 20, verbose=0, return_dict=True),
        model.evaluate(batches, verbose=0, return_dict=True),
    ):
        assert logs["task_loss"] == pytest.approx(float(LOSS(Y, expected)), rel=1e-4)
    with pytest.raises(ValueError, match=r"takes \[x, groups\].*kmmd.strip"):
        model.predict(x)


def test_leak_target_sees_the_preprocessed_rows(trained):
    from kmmd.callbacks.validation_rows import ValidationRows

    task, x, model, _ = trained
    for given, groups in (
        (x, GROUPS),
        (Dataset.from_tensor_slices(x).batch(40), GROUPS),
        (Dataset.from_tensor_slices((x, GROUPS)).batch(40), None),
        (Dataset.from_tensor_slices(((x, GROUPS), Y)).batch(40), None),
    ):
        rows = ValidationRows(model, given, groups, None, None)
        seen = rows.run(model)
        close(seen.predictions[0], task.predict_on_batch(x))
        assert (rows.as_called(*seen.calls.values())[0] == GROUPS).all()


def test_files_hold_the_preprocessor(trained, tmp_path):
    task, x, model, _ = trained
    expected = task.predict_on_batch(x)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    close(loaded.predict_on_batch([x, GROUPS]), expected)

    kmmd.export(loaded, tmp_path / "served")
    served, raw = tf.saved_model.load(tmp_path / "served"), tf.constant(x)
    close(served.serve(raw), expected)
    close(task.output_dense(served.features(raw).numpy()), expected)
    if raw.dtype != tf.string:  # whole-numbered pixels, and then another size
        close(served.serve(tf.cast(raw, "uint8")), task.predict(x.astype("uint8"), verbose=0))
        raw = raw[:, :9]
    (by_signature,) = served.signatures["serving_default"](inputs=raw).values()
    close(by_signature, task.predict_on_batch(x if raw.dtype == tf.string else raw.numpy()))
    with pytest.raises(ValueError, match="cannot hold the model's preprocessor"):
        kmmd.export(model, tmp_path / "m.onnx")
    assert np.isfinite(loaded.train_on_batch([x[:20], GROUPS[:20]], Y[:20])).all()
    if raw.dtype == tf.string:  # it loads in a process without kmmd or KerasHub
        close(json.loads(python("-c", SERVE_TEXTS, *x[:3], cwd=tmp_path).stdout), expected[:3])


def test_pairs_of_texts_labels_and_a_second_penalty():
    task, layer, x = text_task()
    pair, labels = (x, x[::-1]), keras.Input((), dtype="int32", name="classes")
    model = kmmd.attach(kmmd.attach(task, layer, labels=labels), "logits")
    assert model.extra_inputs == ("groups", "classes", "groups_1")
    close(model.predict_on_batch([pair, GROUPS, Y, GROUPS]), task.predict_on_batch(pair))
    close(kmmd.strip(model).predict(pair, verbose=0), task.predict_on_batch(pair))


def test_fit_shuffles_arrays_anew_in_each_epoch():
    task, layer, x = image_task()
    model = kmmd.attach(task, layer, kmmd.MMDRegularization(name="mmd"))
    model.compile(keras.optimizers.SGD(0.0), LOSS)
    first, second = model.fit([x, np.sort(GROUPS)], Y, 20, epochs=2, verbose=0).history["mmd"]
    assert 0 != first != second != 0  # in their order, no batch would hold both groups


@pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")  # of so few rows
def test_the_guide(tmp_path, monkeypatch):
    task, _, x = image_task()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(keras_hub.models.ImageClassifier, "from_preset", lambda *_, **__: task)
    scope = {"images": x, "labels": Y, "sites": GROUPS}
    scope |= {f"held_{name}": values for name, values in scope.items()}
    (block,) = examples("docs/pretrained.md")
    exec(block.replace("epochs=20", "epochs=1"), scope)
    served = tf.saved_model.load("served")
    close(served.features(x), scope["features"])
    close(served.serve_preprocessed(task.preprocessor(x)), task.predict_on_batch(x))


def test_float64_rows_on_the_keras_that_kerashub_needs():
    assert float(kmmd.mmd(np.zeros(2), np.full(2, 3.0), kernel="linear")) == pytest.approx(9)


def test_a_step_that_would_be_lost_is_refused():
    task, layer, _ = image_task()

    class Own(type(task)):
        def preprocess_samples(self, x, y=None, sample_weight=None):
            return x / 2, y

    with pytest.raises(ValueError, match="`preprocess_samples` of its own"):
        kmmd.attach(Own(task.backbone, 2), layer)
