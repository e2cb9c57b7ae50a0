"""Toy tables and runs. `format_2` and the later formats were made from them."""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
import pandas as pd
import toys

import kmmd


def table(rows, seed):
    """Synthetic people, with a column of each kind, and their pay."""
    random = np.random.default_rng(seed)
    male, skill = random.random(rows) < 0.5, random.normal(size=rows)
    frame = pd.DataFrame(
        {
            "sex": np.where(male, "m", "f"),
            "skill": np.where(random.random(rows) < 0.1, np.nan, skill.round(2)),
            "job title": np.where(male ^ (random.random(rows) < 0.3), "mason", "nurse"),
            "member": random.random(rows) < 0.5,
            "hired": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 999, rows), "D"),
        }
    )
    later = (frame.hired > "2021-06-01").to_numpy()
    return frame, skill + 0.5 * male + 2.0 * frame.member.to_numpy() + 2.0 * later - 2.2


def estimators():
    frame, pay = table(400, 0)
    options = {"hidden_units": 4, "random_state": 0}
    classifier = kmmd.InvariantClassifier("sex", 0.3, **options)
    classifier.fit(frame, np.where(pay > 0, "high", "low"))
    assert classifier.audit_  # once read, it is pickled too
    regressor = kmmd.InvariantRegressor("sex", 1, **options).fit(frame, pay)
    return {"classifier": classifier, "regressor": regressor}


def observe_estimator(model):
    new = table(20, 1)[0]
    outputs = getattr(model, "predict_proba", model.predict)(new)
    kept = ("leak_", "weight_", "target_met_", "hidden_", "n_features_in_", "history_")
    return {
        "outputs": outputs.tolist(),
        "codes": model.transform(new).tolist(),
        "attributes": {name: getattr(model, name) for name in kept},
    }


def embeddings(rows, seed):
    """Three columns, of which the site shifts the first."""
    random = np.random.default_rng(seed)
    x, site = random.normal(size=(rows, 3)).round(3), random.choice(["north", "south"], rows)
    x[:, 0] += 4 * (site == "south")
    return pd.DataFrame(x, columns=["a", "b b", "c"]).assign(site=site)


def observe_eraser(eraser):
    code = eraser.transform(embeddings(20, 1))
    kept = ("leak_", "leak_interval_", "kept_", "units_", "hidden_", "verdict_", "n_features_in_")
    return {
        "codes": code.tolist(),
        "restored": eraser.inverse_transform(code).tolist(),
        "attributes": {name: getattr(eraser, name) for name in kept},
        "trials": eraser.trials_.to_dict("list"),
    }


def banded(rows, seed):
    frame, pay = table(rows, seed)
    return frame.assign(band=np.where(pay > 0, "high", "low"))


def kinds(rows, seed, shift=0.0):
    """Embeddings of two kinds, which the second column tells apart."""
    frame = embeddings(rows, seed)
    is_large = np.random.default_rng(seed + 100).random(rows) < 0.5
    frame["b b"] += 7 * is_large + shift
    return frame.assign(kind=np.where(is_large, "large", "small"))


def shifted(rows, seed):
    return kinds(rows, seed, 5.0).drop(columns="site")


def curved(rows, seed):
    """The site widens the first column, which no linear map of the means can hide."""
    frame = kinds(rows, seed)
    south = frame.site == "south"
    return frame.assign(a=(frame.a - 4 * south) * (1 + 9 * south), c=frame.c + south)


class Job(NamedTuple):
    rows: Callable
    run: Callable


JOBS = {
    "hidden": Job(banded, lambda: kmmd.hide(banded(2500, 0), "band", "sex", 0.3)),
    "flagged": Job(
        banded, lambda: kmmd.hide(banded(400, 0)[["sex", "skill", "band"]], "band", "sex", rate=0.2)
    ),
    "erased": Job(embeddings, lambda: kmmd.erase(embeddings(1500, 0), "site", 0.3)),
    "preserved": Job(curved, lambda: kmmd.erase(curved(1500, 0), "site", 0.3, preserve="kind")),
    "adapted": Job(
        shifted, lambda: kmmd.adapt(kinds(200, 0), shifted(200, 2), "kind", ignore="site")
    ),
    "unadapted": Job(kinds, lambda: kmmd.adapt(kinds(200, 0), kinds(200, 2), "kind")),
}


def with_default_penalties():
    """Models whose penalties name no kernel, so that a change of the defaults would show."""
    x = keras.Input((4,), name="x")
    hidden = keras.layers.Dense(3, "relu", name="hidden")(x)
    layer = kmmd.attach(keras.Model(x, keras.layers.Dense(2, "softmax")(hidden)), "hidden")
    layer.compile("sgd", "sparse_categorical_crossentropy")
    loss = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    loss.compile("sgd", kmmd.MMDLoss())
    return {"default_layer": layer, "default_loss": loss}


def observe_penalty(model):
    has_groups = len(model.inputs) == 2
    x, y = ([toys.X, toys.X[:, 1] > 0], toys.Y) if has_groups else (toys.X, toys.X[::-1] + 1)
    return model.evaluate(x, y, batch_size=len(y), verbose=0, return_dict=True)


def bottleneck():
    x, age = keras.Input((4,), name="x"), keras.Input((), name="age")
    code = kmmd.Bottleneck(2, 3, name="code")(x)
    model = kmmd.Model([x, age], keras.layers.Dense(2, "softmax", name="head")(code))
    model.add_loss(kmmd.HSICRegularization(2.0, name="hsic")(code, age))
    model.compile(keras.optimizers.SGD(0.1, 0.9), "sparse_categorical_crossentropy")
    return model


def observe_bottleneck(model):
    x = [toys.X, toys.X[:, 1]]
    return {
        "variables": [[v.name, list(v.shape)] for v in model.variables],
        "predictions": model.predict(x, verbose=0).tolist(),
        "logs": model.fit(x, toys.Y, batch_size=24, epochs=2, shuffle=False, verbose=0).history,
    }


def predicted_classes():
    x = keras.Input((4,), name="x")
    hidden = keras.layers.Dense(3, "tanh", name="hidden")(x)
    base = keras.Model(x, keras.layers.Dense(2, "softmax", name="head")(hidden))
    return kmmd.attach(base, "hidden", labels="predicted", confidence=0.5)


def steer(model, checkpoint, first, last):
    """Train those epochs under a `LeakTarget` that keeps its state in `checkpoint`."""
    x = np.random.default_rng(0).normal(size=(400, 4)).astype("float32")
    target = kmmd.callbacks.LeakTarget(x, x[:, 1], 0.9, checkpoint=checkpoint)
    options = {"initial_epoch": first, "epochs": last, "batch_size": 400, "verbose": 0}
    return model.fit([x, x[:, 1]], x[:, 0] > 0, callbacks=[target], **options).history


DOCUMENTED = [
    *toys.DOCUMENTED,
    *"""
    joint_mmd hsic certify domain_batches Bottleneck HSICRegularization HSICRegularization.call
    callbacks.LeakTarget InvariantClassifier InvariantRegressor InvariantClassifier.predict_proba
    """.split(),  # noqa: SIM905
    *(
        f"Invariant{kind}.{method}"
        for kind in ("Classifier", "Regressor")
        for method in ("fit", "predict", "transform", "encode", "export", "get_feature_names_out")
    ),
]
DOCUMENTED_IN_FORMAT_3 = """
    hide load trade_off Eraser Eraser.fit Eraser.transform Eraser.inverse_transform Eraser.export
""".split()  # noqa: SIM905
DOCUMENTED_IN_FORMAT_4 = """
    erase adapt check Result.save AdaptiveClassifier AdaptiveClassifier.fit
    AdaptiveClassifier.predict AdaptiveClassifier.predict_proba AdaptiveClassifier.export
""".split()  # noqa: SIM905
COMMANDS = [*toys.COMMANDS, ["hide"], ["predict"]]
AUDIT = """
    leak leak_interval found worst.target.group worst.target.nuisance worst.value worst.low
    worst.high group_leaks pooled.value certificate columns column_leaks parity_gap odds_gap
    group_accuracy gaps.parity gaps.odds nuisances intersection linear_probe rbf_probe tree_probe
    mlp_probe chance probes.linear.score mmd group_mmd pair_mmd pvalue witnesses task within_class
    accuracy_cost collapsed warnings notes name sizes verdict to_dict to_html
""".split()  # noqa: SIM905
CERTIFICATE = "leak accuracy confidence rows cells assumes statement rows_needed".split()  # noqa: SIM905


def evidence():
    """An audit with every part, and a certificate."""
    frame, pay = table(200, 2)
    code = (frame[["job title"]] == "mason").to_numpy(float)
    groups = frame[["sex", "member"]]
    found = kmmd.audit(code, groups, labels=frame.hired > "2021-06-01", predictions=pay > 0)
    return found, kmmd.certify(code, groups)
