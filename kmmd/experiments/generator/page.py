"""The report's table and figures."""

from typing import Any

import numpy as np

from kmmd.evidence.report import plots
from kmmd.evidence.report.pages import Picture, Section, Table
from kmmd.experiments.generator import sample_quality
from kmmd.experiments.generator.methods import pixel_layer
from kmmd.experiments.generator.sample_quality import Judge
from kmmd.models.generator import Generator

PUBLISHED_PARZEN = 282


def table(columns: dict[str, dict[str, Any]], judge: Judge) -> Table:
    rows = {
        "held_out_mmd": ("Held-out MMD (unbiased)", ".5f"),
        "confident": ("Classifier at least 90% sure", ".1%"),
        "rarest_class": ("Share of the rarest class", ".1%"),
        "nearest_distance": ("Median distance to a training digit", ".2f"),
        "copied": ("Copies of a training digit", ".1%"),
        "nearer_to_training": ("Nearer to training than to unseen digits", ".1%"),
        "parzen": (f"Parzen, nats (published: {PUBLISHED_PARZEN})", ".0f"),
    }
    return Table(
        ["Measure", *columns],
        [
            [name, *(format(c[key], form) for c in columns.values())]
            for key, (name, form) in rows.items()
        ],
        f"At the last step, against {len(judge.test):,} test digits. The "
        f"classifier gets {judge.accuracy:.1%} of them right. A copy lies three times nearer to "
        "one training digit than to any other.",
    )


def pictures(
    model: Generator, samples: np.ndarray, gaussian: np.ndarray, judge: Judge
) -> list[Section]:
    def grid(rows: np.ndarray, columns: int, caption: str, signed: bool = False) -> Picture:
        return plots.grid(rows.reshape(-1, *model.image_shape), columns, caption, signed=signed)

    figure_2 = [
        grid(pixel_layer(model).kernel.numpy()[:100], 10, "Weights of the last layer", signed=True),
        grid(samples[:100], 10, "The first 100 samples, unpicked"),
        grid(gaussian[:100], 10, "A fitted Gaussian, for comparison"),
    ]
    neighbours = judge.train[sample_quality.nearest(samples[:48], judge.train)[1][:, 0]]
    pairs = np.stack([samples[:48].reshape(3, 16, -1), neighbours.reshape(3, 16, -1)], axis=1)
    return [
        Section("Figure 2", "", figure_2),
        Section("Nearest training digits", "", [grid(pairs, 16, "Each sample, above its nearest")]),
    ]
