"""What penalties do to accuracy and to the probes: the defaults, and labels under label shift."""

import argparse
import functools
from pathlib import Path
from typing import Any

import harness
import keras
import numpy as np
from sklearn.datasets import load_digits

import kmmd
from kmmd.evidence.audit import attack, probes
from kmmd.experiments import runner
from kmmd.experiments.yale.study import Study

Data = tuple[np.ndarray, np.ndarray, np.ndarray]  # x, labels, groups
CANDIDATES: dict[str, dict[str, Any]] = {
    "none": {"weight": 0},
    "defaults": {},
    "`scale=1`": {"kernel": kmmd.kernels.Gaussian(scale=1)},
}


def faces(data: Path, split: Path | None) -> tuple[Data, Data]:
    """Yale B: the training images, and the validation third of the others."""
    study = Study(runner.make_job("yale", output=Path(), data=data, split=split))
    train, test, lighting = study.split(0)
    held = test[study.validation[test]]
    parts = [(study.x[rows], study.labels[rows], lighting[rows]) for rows in (train, held)]
    return parts[0], parts[1]


def halves(*arrays: np.ndarray) -> tuple[Data, Data]:
    x, labels, groups = arrays
    x = x.astype("float32")
    return (x[::2], labels[::2], groups[::2]), (x[1::2], labels[1::2], groups[1::2])


def shaded_digits() -> tuple[Data, Data]:
    """scikit-learn's digits, lit from one of four sides."""
    x, labels = load_digits(return_X_y=True)
    groups = np.random.default_rng(0).integers(0, 4, len(x))
    ramp = np.tile(np.linspace(0.15, 1, 8), (8, 1))
    shades = np.array([np.rot90(ramp, turn).ravel() for turn in range(4)])
    return halves((x / 16 + 0.2) * shades[groups], labels, groups)


def sites(label_shift: bool) -> tuple[Data, Data]:
    """A table from two sites whose instruments differ. With the shift, 80% or 20% are positive."""
    random = np.random.default_rng(0)
    groups = random.integers(0, 2, 4000)
    labels = (random.random(4000) < (0.8 - 0.6 * groups if label_shift else 0.5)).astype(int)
    x = random.normal(size=(4000, 20))
    x[:, :5] += 1.5 * labels[:, None]
    x[:, 5:10] += 1.5 * groups[:, None]
    return halves(x, labels, groups)


def score(
    train: Data, held: Data, options: dict[str, Any], *, steps: int, conditional: bool = False
) -> tuple[float, np.ndarray]:
    """The accuracy and the features on `held`."""
    x, labels, groups = train
    keras.utils.set_random_seed(0)
    network = kmmd.models.classifier(
        x.shape[1], (256, 128), labels.max() + 1, dropout=(0, 0.3, 0.3)
    )
    given = keras.Input((), dtype="int32", name="labels") if conditional else None
    model = kmmd.attach(network, "hidden", kmmd.MMDRegularization(**options), labels=given)
    model.compile(
        "adam", "sparse_categorical_crossentropy", jit_compile=True, steps_per_execution=50
    )
    rows = (
        np.random.default_rng(0)
        .permuted(np.tile(np.arange(len(x)), (steps, 1)), axis=1)[:, :190]
        .ravel()
    )
    inputs = [x[rows], groups[rows], labels[rows]][: 2 + conditional]
    model.fit(inputs, labels[rows], 190, shuffle=False, verbose=0)
    accuracy = np.mean(np.argmax(network(held[0]), axis=1) == held[1])
    return float(accuracy), np.asarray(kmmd.feature_model(model)(held[0]))


def leak(features: np.ndarray, groups: np.ndarray) -> np.ndarray:
    found = probes.quick(features, groups, attack.Options())[0]
    return np.array([found.linear.score, found.best.score])


def cells(*shares: float) -> list[str]:
    return [f"{100 * share:.1f}" for share in shares]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="CroppedYale")
    parser.add_argument("--split", type=Path)
    given = parser.parse_args()
    sets: dict[str, tuple[Any, int]] = {
        "Shaded digits (chance 25)": (shaded_digits, 600),
        "Two sites (chance 50)": (functools.partial(sites, False), 300),
    }
    if given.data:
        sets["Yale B (chance 20)"] = (functools.partial(faces, given.data, given.split), 1500)
    rows = []
    for name, (make, steps) in sets.items():
        train, held = make()
        found = [score(train, held, options, steps=steps) for options in CANDIDATES.values()]
        rows.append([name, *(" / ".join(cells(a, *leak(h, held[2]))) for a, h in found)])
    harness.table(["Accuracy / linear / best probe", *CANDIDATES], rows)

    train, held = sites(label_shift=True)
    rows = []
    for name, weight, conditional in (
        ("none", 0, False),
        ("weight 10", 10, False),
        ("weight 100", 100, False),
        ("weight 10, with `labels`", 10, True),
        ("weight 100, with `labels`", 100, True),
    ):
        accuracy, h = score(train, held, {"weight": weight}, steps=300, conditional=conditional)
        within = np.mean([leak(h[held[1] == c], held[2][held[1] == c]) for c in (0, 1)], axis=0)
        rows.append([name, *cells(accuracy, *within)])
    harness.table(
        [
            "Penalty under label shift",
            "Accuracy",
            "Linear probe in a class",
            "Best probe in a class",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
