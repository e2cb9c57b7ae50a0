"""`LeakTarget` wrecks no model, and its verdict is on the model that the user ends up with."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import tensorflow_only
from networks import dense
from test_leak_target import GROUPS, HELD_GROUPS, HELD_X, HELD_Y, QUIET, X, Y, build

import kmmd
from kmmd.callbacks import LeakTarget, steering
from kmmd.callbacks.snapshots import Progress, Snapshot
from kmmd.callbacks.steering import Steering
from kmmd.evidence.predictions import Predictions


def weight_after(leak, *, within_noise=False, scale=1.0):
    rule, weight = Steering(), 10.0 * scale
    for _ in range(100):
        weight = steering.moved(weight, rule.factor(leak, 0.001, within_noise=within_noise), scale)
    return weight / scale


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_a_weight_that_does_not_help_stops_rising(scale):
    assert weight_after(0.03, within_noise=True, scale=scale) == pytest.approx(10)
    assert weight_after(0.3, scale=scale) == pytest.approx(steering.MOST_MULTIPLE)


def test_the_scale_waits_for_the_loss_to_settle_and_never_rises():
    progress, seen = Progress([Steering()], [2.0], is_warming_up=True, scale=1.0), []
    for loss in (900, 5, 4, 1, 400, np.nan, -3):
        progress.follow(loss)
        seen += progress.next_weights
    assert seen == pytest.approx([0, 0, 8, 4, 4, 4, 4])


def test_the_weight_waits_until_many_classes_have_their_codes():
    classes, held = (np.digitize(x[:, 1], [-1, 1]) for x in (X, HELD_X))
    code = kmmd.Bottleneck.for_classes(3, name="code")
    base = keras.Sequential([keras.Input((3,)), code, dense(3, "softmax", "head")])
    model = kmmd.attach(base, "code")
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    target = LeakTarget(HELD_X, HELD_GROUPS, 0.05, y=held)
    with pytest.warns(kmmd.MMDWarning):
        logs = model.fit([X, GROUPS], classes, epochs=10, callbacks=[target], **QUIET).history
    assert logs["weight"][:3] == [0, 0, 0] and logs["weight"][3] > 1 and logs["leak"][0] > 0.2


@pytest.mark.parametrize(("accuracy", "chosen"), [(0.31, 0.08), (0.91, 0.04)])
def test_a_wrecked_model_that_meets_the_target_loses_to_a_sound_one(accuracy, chosen, tmp_path):
    progress = Progress([Steering()])
    for leak, right in ((0.4, 0.95), (0.08, 0.94), (0.04, accuracy)):
        now = Snapshot([np.float32([leak])], leak=leak, loss=1, accuracy=right)
        progress.consider(now, 0.05, 0.05)
    Progress.write(tmp_path / "state", progress)
    assert Progress.read(tmp_path / "state").best.values[0] == pytest.approx([chosen])


def test_rare_and_lost_classes():
    chances = np.repeat([0.01, 0.2], [850, 150])
    rare = Predictions([chances], np.c_[1 - chances, chances], None)
    assert not rare.is_constant and not rare.lost_classes
    assert Predictions([chances], np.tile([0.96, 0.04], (1000, 1)), None).is_constant
    merged = np.array([[0.9, 0.05, 0.04, 0.01], [0.04, 0.5, 0.45, 0.01]])[np.arange(1000) % 2]
    assert Predictions([merged], merged, None).lost_classes == [2]


def test_the_verdict_follows_a_later_callback_and_sparse_validation():
    model, target = build(), LeakTarget(HELD_X, HELD_GROUPS, 0.15, y=HELD_Y, monitor="val_loss")
    stopping = keras.callbacks.EarlyStopping(
        "leak", mode="max", patience=99, restore_best_weights=True
    )
    held = {"validation_data": ([HELD_X, HELD_GROUPS], HELD_Y), "validation_freq": 2}
    with pytest.warns(kmmd.MMDWarning, match="classes differ in their shares") as told:
        logs = model.fit(
            [X, GROUPS], Y, epochs=14, callbacks=[target, stopping], **held, **QUIET
        ).history
    found = kmmd.certify(kmmd.feature_model(model)(HELD_X), HELD_GROUPS).worst.true_distance
    assert "was missed" in str(told[-1].message)
    assert target.verdict == "missed" and not target.target_met
    assert min(logs["leak"]) < 0.15 < found == pytest.approx(target.leak)
    # The classes' shares differ by 0.35, and half of the excess is lost.
    points = float(str(told[0].message).split("about ")[1].split()[0])
    assert points == pytest.approx(100 * (0.35 - 0.15) / 2, abs=1.5)


@tensorflow_only
def test_strings_padded_batches_and_a_checkpoint_in_bfloat16(tmp_path):
    words = keras.Input((None,), dtype="string")
    x = keras.layers.StringLookup(vocabulary=["a", "b"], mask_token="")(words)
    x = keras.layers.Embedding(4, 4, mask_zero=True, dtype="bfloat16")(x)
    x = kmmd.Bottleneck(1, 4, name="code")(keras.layers.GlobalAveragePooling1D()(x))
    model = kmmd.attach(keras.Model(words, dense(1, None, "head")(x)), "code")
    model.compile("sgd", "mse")
    rows = tf.data.Dataset.range(400).map(
        lambda i: (
            (tf.fill([1 + i // 100], tf.gather(["a", "b"], i % 2)), tf.cast(i % 2, "int32")),
            0.0,
        )
    )
    batches = rows.padded_batch(100)
    model.get_layer(index=2).set_weights([np.outer([0, 0, -9, 9], [1, 1, 1, 1])])
    model.get_layer("code").set_weights([np.ones((4, 1)), np.zeros(1)])
    for epoch in range(2):  # the second run reads the checkpoint
        target = LeakTarget(batches, max_leak=0.3, checkpoint=tmp_path / "state")
        with pytest.warns(kmmd.MMDWarning, match="was missed"):
            epochs = {"initial_epoch": epoch, "epochs": epoch + 1}
            model.fit(batches, callbacks=[target], verbose=0, shuffle=False, **epochs)
        assert target.leak == 1
    assert json.loads(str(np.load(tmp_path / "state")["state"]))["best"]["leak"] == 1
