"""The report's table and figures."""

from typing import Any

import numpy as np

from kmmd.evidence.report import plots
from kmmd.evidence.report.pages import Section, Table
from kmmd.experiments import results, training
from kmmd.experiments.autoencoder.methods import noisy_copy

PAPER = {"ae": 78.6, "dae": 82.5, "cae": 77.9, "mmd": 61.1, "mmd_dae": 72.9}


def table(methods: dict[str, Any], noise: float) -> Table:
    return Table(
        [
            "Model",
            "Paper's SVM",
            "Plain SVM",
            "Linear probe",
            "RBF probe",
            "Trees",
            "Network",
            "Leak",
            "Denoising loss",
        ],
        [
            [
                m,
                PAPER[m],
                *(results.cell(r, probe) for probe in ("plain_svm", *results.PROBES)),
                None if r.get("leak") is None else f"{r['leak']:.2f}",
                f"{r['denoising_loss']:.1f}",
            ]
            for m, r in methods.items()
        ],
        f"Test digits with {noise:.0%} of pixels zeroed, at the last step. "
        "The plain SVM and the probes tell clean from noisy codes, in percent; chance is 50. "
        "The SVM is linear and takes the code as it is, while the probes rescale it. "
        "A dead code would fool them all, and would show in the loss.",
    )


def sections(
    first_runs: dict[str, training.Trained], digits: np.ndarray, noise: float
) -> list[Section]:
    """The figures, from each method's first seed and a few test digits."""
    noisy = noisy_copy(digits, noise)
    filters, drawn = [], [digits / 255, noisy / 255]
    for method, (model, _) in first_runs.items():
        weights = model.encoder.layers[2].kernel.numpy().T.reshape(-1, *digits.shape[1:])
        filters.append(plots.grid(weights[:100], 10, method, signed=True))
        drawn.append(np.asarray(model(model.images(noisy))))
    rows = f"From the top: clean, noisy, then from the noisy digits {', '.join(first_runs)}"
    curves = {method: trained.losses for method, trained in first_runs.items()}
    loss = plots.curves({"Loss, with any penalty": curves}, "updates", "First seed", training.ROUND)
    return [
        Section("Figure 3: filters", "", filters),
        Section("Reconstructions", "", [plots.grid(np.concatenate(drawn), len(digits), rows)]),
        Section("Training", "", [loss]),
    ]
