"""Batches of equal pairs, and `WorstGroup`."""

import keras
import numpy as np
import pandas as pd
import pytest
from networks import dense

import kmmd
from kmmd.callbacks import WorstGroup

LOSS = "sparse_categorical_crossentropy"


def rows(count, agreement, seed):
    """The site shows plainly in column 1, and agrees with the class in that share of the rows."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=count, dtype="int32")
    site = np.where(random.random(count) < agreement, y, 1 - y)
    return (random.normal(size=(count, 2)) + np.c_[2 * y, 6 * site]).astype("float32"), y, site


(X, Y, SITE), HELD = rows(2000, 0.95, 0), rows(1200, 0.5, 1)


def network(*outputs):
    keras.utils.set_random_seed(0)
    head = dense(*(outputs or (2, "softmax")), "head")
    return keras.Sequential([keras.Input((2,)), dense(8, "relu", "features"), head])


def by_pair(base):
    x, y, site = HELD
    return pd.Series(np.argmax(base(x), axis=1) == y).groupby([y, site]).mean()


@pytest.mark.parametrize("labels", [None, Y, np.eye(2)[Y]], ids=["y", "ids", "one-hot"])
def test_each_batch_holds_equally_many_rows_of_each_pair(labels):
    batches = kmmd.balanced_batches(X, Y, SITE, 42, labels=labels, within_class=True, seed=0)
    seen = set()
    for (x, site, *_), y, weights in batches.as_numpy_iterator():
        assert np.bincount(2 * y + site).tolist() == [10] * 4 and (weights == 1).all()
        seen |= set(map(tuple, x))
    assert len(seen) == len(X)


def test_minus_one_is_a_class_and_a_missing_pair_is_told():
    batches = kmmd.balanced_batches(X, 2.0 * Y - 1, SITE, 40, within_class=True)
    (_, site), y, _ = next(batches.as_numpy_iterator())
    assert np.bincount((y + 1 + site).astype(int)).tolist() == [10] * 4
    with pytest.warns(kmmd.MMDWarning, match="1 pair.*under 8 rows"):
        kmmd.balanced_batches(X, Y, np.maximum(SITE, Y), within_class=True)


def test_pairs_that_cannot_be_balanced_are_refused():
    with pytest.raises(ValueError, match="class always tells the group"):
        kmmd.balanced_batches(X, Y, Y, within_class=True)
    with pytest.raises(ValueError, match="`y` must hold classes"):
        kmmd.balanced_batches(X, X[:, 0], SITE, within_class=True)
    with pytest.raises(ValueError, match="True or False"):
        kmmd.balanced_batches(X, Y, SITE, within_class=[0])


def test_the_recipe_resists_a_shortcut_that_plain_training_takes(tmp_path):
    plain, base = network(), network()
    plain.compile(keras.optimizers.Adam(0.02), LOSS)
    plain.fit(X, Y, 100, epochs=10, verbose=0)
    model = kmmd.attach(base, "features", kmmd.MMDRegularization(3.0), within_class=True)
    model.compile(keras.optimizers.Adam(0.02), LOSS)
    watch, logger = WorstGroup(*HELD), keras.callbacks.CSVLogger(tmp_path / "log.csv")
    batches = kmmd.balanced_batches(X, Y, SITE, 100, labels=Y, within_class=True, seed=0)
    model.fit(batches, epochs=8, callbacks=[logger, watch], shuffle=False, verbose=0)
    logged = pd.read_csv(tmp_path / "log.csv").worst_group_accuracy
    assert by_pair(plain).min() < 0.5 and watch.best > 0.75
    assert watch.accuracies == pytest.approx(by_pair(base).to_dict())
    assert watch.best == pytest.approx(logged.max()) == logged[watch.best_epoch]


@pytest.mark.parametrize("use_ema", [False, True])
def test_a_plain_model_ends_with_its_best_parameters(use_ema):
    def spoil(epoch, logs):
        if epoch == 3:
            base.set_weights([np.nan * each for each in base.get_weights()])

    base, watch = network(), WorstGroup(HELD[0], np.eye(2)[HELD[1]], np.array([*"ab"])[HELD[2]])
    base.compile(keras.optimizers.Adam(0.02, use_ema=use_ema, ema_momentum=0.8), LOSS)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=spoil), watch]
    logs = base.fit(*HELD[:2], 50, epochs=5, callbacks=callbacks, verbose=0).history
    assert logs["worst_group_accuracy"][-1] == 0 and watch.best_epoch < 3
    assert by_pair(base).min() == watch.best > 0.6 and (1, "b") in watch.accuracies


@pytest.mark.parametrize(
    ("kept", "message"),
    [(HELD[1] == 0, "lack the class 1"), (HELD[2] == 0, "lack a second group")],
    ids=["class", "group"],
)
def test_rows_that_lack_a_class_or_a_group_are_refused(kept, message):
    base = network(1, "sigmoid")
    base.compile("adam", "binary_crossentropy")
    with pytest.raises(ValueError, match=message):
        base.fit(X, Y, callbacks=[WorstGroup(*(each[kept] for each in HELD))], verbose=0)


def test_a_group_that_only_training_has_is_named():
    model, sites = kmmd.attach(network(), "features"), np.where(X[:, 0] > 3, 2, SITE)
    model.compile("adam", LOSS)
    names = np.array([*"abc"])
    batches, watch = (
        kmmd.balanced_batches(X, Y, names[sites]),
        WorstGroup(*HELD[:2], names[HELD[2]]),
    )
    with pytest.raises(ValueError, match="lack the group c"):
        model.fit(batches, callbacks=[watch], shuffle=False)
    target = kmmd.callbacks.LeakTarget(HELD[0][:200], HELD[2][:200], 1.0)
    with pytest.warns(kmmd.MMDWarning, match="No validation rows can judge the group 2"):
        model.fit([X, sites], Y, 100, callbacks=[target], verbose=0)
    assert target.verdict == "undecided"


def test_a_regressions_targets_are_no_classes():
    model = kmmd.attach(network(1, None), "features", within_class=True)
    model.compile("adam", "mse")
    with pytest.raises(ValueError, match="Cut a regression's targets"):
        model.fit([X, SITE, X[:, 0]], X[:, 0], verbose=0)
