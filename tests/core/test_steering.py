"""`LeakTarget` in any units, and beside what else users put into `fit`."""

import keras
import numpy as np
import pytest
from networks import dense
from test_leak_target import GROUPS, HELD_GROUPS, HELD_X, HELD_Y, QUIET, X, Y, build

import kmmd
from kmmd.callbacks import LeakTarget, examiner
from kmmd.callbacks.snapshots import Snapshot
from kmmd.evidence import gauge
from kmmd.evidence.predictions import Predictions
from kmmd.evidence.rows import Rows

pytestmark = pytest.mark.filterwarnings("ignore::kmmd.MMDWarning")
LOSS = "sparse_categorical_crossentropy"


def regression(factor, column=0):
    """The same network and targets, in other units."""
    keras.utils.set_random_seed(0)
    stack = [dense(8, "relu", "hidden"), kmmd.Bottleneck(1, 6, name="code"), dense(1, None, "head")]
    base = keras.Sequential([keras.Input((3,)), *stack, keras.layers.Rescaling(factor)])
    model = kmmd.attach(base, "code")
    model.compile(keras.optimizers.Adam(0.02, epsilon=1e-12), "mse", jit_compile=True)
    y, held = (factor * (x[:, column] + 0.3 * x[:, 1]) for x in (X, HELD_X))
    target = LeakTarget(HELD_X, HELD_GROUPS, 0.15, y=held)
    logs = model.fit([X, GROUPS], y, epochs=20, callbacks=[target], **QUIET).history
    return target, 1 - np.mean((np.ravel(base(HELD_X)) - held) ** 2) / held.var(), logs


def test_the_units_of_a_regression_do_not_matter():
    targets, scores, logs = zip(*map(regression, (0.01, 1000.0)), strict=True)
    assert all(target.target_met for target in targets) and max(logs[0]["leak"]) > 0.3
    assert targets[0].leak == pytest.approx(targets[1].leak, abs=0.05)
    assert scores[0] == pytest.approx(scores[1], abs=0.03) and scores[0] > 0.7
    assert logs[1]["weight"][5] == pytest.approx(1e10 * logs[0]["weight"][5], rel=0.3)


def test_the_penalty_waits_until_a_regression_has_grown_to_its_units():
    def fit(*callbacks):
        keras.utils.set_random_seed(0)
        stack = [keras.Input((3,)), dense(8, "relu", "features"), dense(1, None, "head")]
        base = keras.Sequential(stack)
        model = kmmd.attach(base, "features", kmmd.MMDRegularization(0.0))
        model.compile(keras.optimizers.Adam(0.1), "mse", jit_compile=True)
        model.fit([X, GROUPS], 1000 * X[:, 0], epochs=16, callbacks=list(callbacks), **QUIET)
        return 1 - np.mean(np.square(np.ravel(base(HELD_X)) / 1000 - HELD_X[:, 0]))

    target = LeakTarget(HELD_X[:600], HELD_GROUPS[:600], 0.3, y=1000 * HELD_X[:600, 0])
    with pytest.warns(kmmd.MMDWarning, match="times the size of the outputs"):
        assert fit(target) > fit() - 0.05 > 0.85 and target.weight > 0


@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (0.3, 0), (3, 0), (1, 2)])
def test_outputs_are_out_of_scale_if_a_line_would_mend_them(factor, offset):
    said = factor * X[:, :1] + offset
    found = Predictions([said], None, None, X[:, :1] + X[:, 1:2] / 2)
    assert found.is_out_of_scale == ((factor, offset) != (1, 0))


def test_a_new_fit_starts_afresh_beside_the_checkpoint_of_an_old_one(tmp_path):
    model, state = build(), tmp_path / "state"
    for groups in (np.arange(5000) % 2, HELD_GROUPS):  # the first leak nothing
        target, before = LeakTarget(HELD_X, groups, 0.15, checkpoint=state), Snapshot.of(model)
        model.fit([X, GROUPS], Y, epochs=15, callbacks=[target], **QUIET)
    assert target.leak <= 0.15 and not before.is_held_by(model)


def test_names_in_place_of_ids_are_refused():
    model = build()
    for run in (model.fit, model.evaluate):
        with pytest.raises(ValueError, match="'groups' takes whole numbers, and not names"):
            run([X, np.array(["north", "south"])[GROUPS]], Y)


def test_a_weight_that_wrecks_a_regression_falls(monkeypatch):
    monkeypatch.setattr(examiner, "_share_between_groups", lambda *_: 0)
    target, score, _ = regression(1.0, column=2)
    assert target.verdict == "missed" and "harmed the task" in target.reason and score > 0.75


def test_a_regression_that_explains_nothing_is_no_success():
    model = kmmd.attach(
        keras.Sequential([keras.Input((3,)), kmmd.Bottleneck(1, 2, name="code")]), "code"
    )
    model.compile(keras.optimizers.SGD(0.0), "mse")
    target = LeakTarget(HELD_X, HELD_GROUPS, 1.0, y=[HELD_X[:, 0] / 100])
    model.fit([X, GROUPS], X[:, 0] / 100, callbacks=[target], **QUIET)
    assert target.verdict == "missed" and "constant" in target.reason


def test_a_model_that_meets_the_target_by_itself_is_never_penalised():
    def fit(model, *callbacks):
        return model.fit([X, GROUPS], Y, epochs=6, callbacks=list(callbacks), **QUIET).history

    logs = fit(build(), LeakTarget(HELD_X, HELD_GROUPS, 0.9))
    assert logs["weight"] == [0] * 6
    assert logs["task_loss"] == pytest.approx(fit(build(0.0))["task_loss"], rel=1e-4)


def test_too_few_rows_for_continuous_features_are_told_before_training():
    rare = Rows.read((np.arange(1500) < 150).astype(int), 1500)
    assert "the group 1" in gauge.resolution_warning(rare, 0.2, width=32)
    assert gauge.resolution_warning(rare, 0.2) is None
    assert gauge.resolution_warning(Rows.read(np.arange(3000) % 2, 3000), 0.2, width=32) is None


def test_early_stopping_is_named_as_the_cause():
    target = LeakTarget(HELD_X, HELD_GROUPS, 0.02)
    stopping = keras.callbacks.EarlyStopping("loss", 9, patience=1, restore_best_weights=True)
    build().fit([X, GROUPS], Y, epochs=30, callbacks=[target, stopping], **QUIET)
    assert "EarlyStopping" in target.reason and "too few" not in target.reason


def test_the_users_own_average_is_what_the_model_ends_with():
    model, averages = build(), []
    model.compile(keras.optimizers.Adam(0.02, use_ema=True, ema_momentum=0.9), LOSS)
    watch = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: averages.append((Snapshot.shipped(watch.model), Snapshot.of(model)))
    )
    target = LeakTarget(HELD_X, HELD_GROUPS, 0.5)
    model.fit([X, GROUPS], Y, epochs=4, callbacks=[watch, target], **QUIET)
    is_held = np.array([[each.is_held_by(model) for each in both] for both in averages])
    assert is_held.sum(axis=0).tolist() == [1, 0]


@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="it is too new")
def test_several_optimizers_and_a_python_data_set():
    class Held(keras.utils.PyDataset):
        def __len__(self):
            return 5

        def __getitem__(self, i):
            return (HELD_X[i::5], HELD_GROUPS[i::5]), HELD_Y[i::5]

    model, optimizers = build(), [keras.optimizers.Adam(rate) for rate in (0.01, 0.02)]
    model.compile(keras.optimizers.MultiOptimizer(lambda v: optimizers["head" in v.path]), LOSS)
    target = LeakTarget(Held(), max_leak=0.02)
    model.fit([X, GROUPS], Y, epochs=2, callbacks=[target], **QUIET)
    found = kmmd.certify(kmmd.feature_model(model)(HELD_X), HELD_GROUPS).worst.true_distance
    assert target.leak == pytest.approx(found) and "5,000 validation rows" in target.reason


def test_features_of_no_fixed_size_are_refused_by_attach():
    inner = keras.Sequential([keras.Input((None, 3)), dense(4, "relu", "steps")], name="inner")
    outer = keras.Sequential([keras.Input((None, 3)), inner])
    for base in (inner, outer):
        with pytest.raises(ValueError, match=r"fixed size.*\(None, None, 4\)"):
            kmmd.attach(base, "steps")


def test_a_model_of_half_precision_keeps_its_loss_scaling():
    base = keras.Sequential([keras.Input((3,)), dense(4, "relu", "features")])
    base.dtype_policy = "mixed_float16"  # as a KerasHub task takes that of its backbone
    model = kmmd.attach(base, "features")
    model.compile("adam", "mse")
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
