"""The report's table and figures."""

from typing import Any

import numpy as np

from kmmd.evidence.report import plots
from kmmd.evidence.report.pages import Section, Table
from kmmd.experiments import results
from kmmd.experiments.autoencoder.methods import noisy_copy

PAPER = {"ae": 78.6, "dae": 82.5, "cae": 77.9, "mmd": 61.1, "mmd_dae": 72.9}


def table(methods: dict[str, Any], noise: float) -> Table:
    return results.table(
        methods,
        PAPER,
        {
            "plain_svm": "Plain SVM",
            **results.PROBES,
            "leak": "Leak",
            "denoising_loss": "Denoising loss",
        },
        f"Test digits with {noise:.0%} of pixels zeroed, at the last step. "
        "The plain SVM and the probes tell clean from noisy codes, in percent; chance is 50. "
        "The SVM, the paper's measure, is linear and takes the raw code, which the probes rescale. "
        "A dead code would fool them all, and would show in the loss.",
    )


def sections(models: dict[str, Any], digits: np.ndarray, noise: float) -> list[Section]:
    """The figures, from each method's first seed and a few test digits."""
    noisy = noisy_copy(digits, noise)
    filters, drawn = [], [digits / 255, noisy / 255]
    for method, model in models.items():
        weights = model.encoder.layers[2].kernel.numpy().T.reshape(-1, *digits.shape[1:])
        filters.append(plots.grid(weights[:100], 10, method, signed=True))
        drawn.append(np.asarray(model(model.images(noisy))))
    rows = f"From the top: clean, noisy, then from the noisy digits {', '.join(models)}"
    return [
        Section("Figure 3: filters", "", filters),
        Section("Reconstructions", "", [plots.grid(np.concatenate(drawn), len(digits), rows)]),
    ]
