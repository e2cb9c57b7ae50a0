"""Generates narrow Gaussians under `MMDLoss`, and the rows of two tables with `Generator`.

docs/generating.md has the figures.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC

import kmmd

SPREAD, BATCH, UPDATES, NOISE, JUDGED = 0.05, 256, 10_000, 2, 1000
ANGLES = np.arange(8) * np.pi / 4
MODES = {
    "ring": 2 * np.c_[np.cos(ANGLES), np.sin(ANGLES)],
    "grid": 2.0 * (np.indices((5, 5)).reshape(2, -1).T - 2),
}
TABLES: dict[str, Callable[[Path], Any]] = {
    "wine": lambda data: pd.read_csv(data / "wine.csv").drop(columns=["quality", "colour"]),
    "gas": lambda data: np.load(data / "gas_drift.npz")["x"],
}
FOLDS = StratifiedKFold(shuffle=True, random_state=0)
Figures = dict[str, Any]


def gaussians(name: str, kernel: str | None, seed: int) -> tuple[np.ndarray, Figures]:
    """A mode is present if it has a fifth of its share within three standard deviations."""
    keras.utils.set_random_seed(seed)
    random, modes, rows = np.random.default_rng(seed), MODES[name], BATCH * UPDATES
    real = random.choice(modes, rows) + SPREAD * random.normal(size=(rows, 2))
    stack = [*(keras.layers.Dense(64, "relu") for _ in range(4)), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((NOISE,)), *stack])
    rate = keras.optimizers.schedules.CosineDecay(0.01, UPDATES)
    model.compile(keras.optimizers.Adam(rate), kmmd.MMDLoss(kernel), jit_compile=True)
    model.fit(random.uniform(-1, 1, (rows, NOISE)), real, BATCH, shuffle=False, verbose=0)
    made = np.asarray(model(random.uniform(-1, 1, (5000, NOISE))))
    shares = np.mean(cdist(made, modes) < 3 * SPREAD, axis=0)
    return made, {"on a mode, %": 100 * shares.sum(), "modes": np.sum(shares * len(modes) > 0.2)}


def by_generator(training: np.ndarray, seed: int) -> np.ndarray:
    generator = kmmd.models.Generator(training.shape[1:], max_value=None, seed=seed)
    generator.compile()
    generator.fit(training, batch_size=500, epochs=250, verbose=0)
    return generator.generate(JUDGED, seed)


def by_mixture(training: np.ndarray, seed: int) -> np.ndarray:
    mean, spread = training.mean(axis=0), training.std(axis=0)
    mixture = GaussianMixture(8, random_state=seed).fit((training - mean) / spread)
    return mixture.sample(JUDGED)[0] * spread + mean


def by_shuffling(training: np.ndarray, seed: int) -> np.ndarray:
    """Each column by itself, which is all that the generator knows before the MMD trains it."""
    return np.random.default_rng(seed).permuted(training, axis=0)[:JUDGED]


def judged(made: np.ndarray, training: np.ndarray, new: np.ndarray) -> Figures:
    """A copy lies three times nearer to one training row than to any other."""
    both, is_made = np.vstack([new, made], dtype="float32"), np.repeat([0, 1], JUDGED)
    scaled, known = ((x - training.mean(axis=0)) / training.std(axis=0) for x in (both, training))
    first, second = np.sort(cdist(scaled, known))[:, :2].T
    copies = np.bincount(is_made, 3 * first < second)
    return {
        "audit's leak": kmmd.audit(both, is_made, progress=False).leak,
        "SVM's leak": 2 * cross_val_score(SVC(C=10), scaled, is_made, cv=FOLDS).mean() - 1,
        "copies": copies[1],
        "copies among real rows": copies[0],
    }


def draw(panels: dict[str, np.ndarray], path: Path, labels: tuple[str, str] = ("", "")) -> None:
    figure = Figure(figsize=(3 * len(panels), 3.1), layout="constrained")
    every = figure.subplots(1, len(panels), sharex=True, sharey=True)
    for axes, (title, points) in zip(every, panels.items(), strict=True):
        axes.scatter(*points.T, s=3, alpha=0.4, linewidths=0)
        axes.set(title=title, xlabel=labels[0])
    every[0].set(ylabel=labels[1])
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*MODES, *TABLES])
    parser.add_argument("--data", type=Path, help="holds wine.csv and gas_drift.npz")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--pictures", type=Path, help="a folder for those of the last seed")
    given = parser.parse_args()
    for name in given.names:
        runs, panels = [], {}
        for seed in given.seeds:
            if name in MODES:
                for title, kernel in (("MMDLoss()", None), ('MMDLoss("gaussian")', "gaussian")):
                    panels[title], figures = gaussians(name, kernel, seed)
                    runs.append({"method": title, **figures})
                continue
            rows = np.random.default_rng(seed).permutation(
                np.asarray(TABLES[name](given.data), float)
            )
            new, training = rows[:JUDGED], rows[JUDGED:][:4000]
            panels["New real rows"] = new[:, [3, 7]]
            for title, method in (
                ("Generator", by_generator),
                ("8 Gaussians", by_mixture),
                ("Shuffled columns", by_shuffling),
            ):
                made = method(training, seed)
                panels[title] = made[:, [3, 7]]
                runs.append({"method": title, **judged(made, training, new)})
        summary = pd.DataFrame(runs).groupby("method", sort=False).agg(["mean", "min", "max"])
        print(name, summary.round(2).to_string(), sep="\n", flush=True)
        if given.pictures and name in ("grid", "wine"):
            labels = ("residual sugar", "density") if name == "wine" else ("", "")
            draw(panels, given.pictures / f"{name}.png", labels)


if __name__ == "__main__":
    main()
