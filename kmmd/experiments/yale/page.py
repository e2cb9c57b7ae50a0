"""The report's table and figures."""

from typing import Any

from kmmd.evidence import arrays
from kmmd.evidence.report import plots
from kmmd.evidence.report.pages import Picture, Section
from kmmd.experiments import results
from kmmd.experiments.datasets.yale import GROUPS
from kmmd.experiments.job import Job, Outcome
from kmmd.experiments.yale.recipes import ROUND
from kmmd.experiments.yale.trial import TrainedNetwork

PAPER = {"plain": 72, "linear": 78, "gaussian": 82}
SYNTHETIC = (
    "These faces are synthetic, so the figures are not comparable with the paper's. "
    "For the real set, pass --data CroppedYale.zip."
)


def figure_1(trial: TrainedNetwork, caption: str) -> Picture:
    study, (rows, _, lighting) = trial.study, trial.split
    points = arrays.project(trial.features(rows))
    tags = [name[-2:] for name in study.everyone[rows]]
    images = study.faces.images[rows, ::4, ::4]
    return plots.thumbnails(points, images, tags, lighting[rows], GROUPS, caption)


def outcome(
    job: Job, data: dict[str, Any], methods: dict[str, Any], curves: dict[str, Any], figures: Any
) -> Outcome:
    columns = {
        "accuracy": "Accuracy",
        "held_out_accuracy": "Outside validation",
        "best_test_accuracy": "Best during training",
        **results.PROBES,
        "linear_probe_within": "Linear, within",
        "rbf_probe_within": "RBF, within",
        "tree_probe_within": "Trees, within",
        "mlp_probe_within": "Network, within",
    }
    stop = "at the last step"
    if job.protocol == "paper":
        stop = "at the step with the best test accuracy (the paper's protocol)"
    table = results.table(
        methods,
        PAPER,
        columns,
        f"Percent, on {data['name']}, {stop}. "
        f"The best during training is the highest test accuracy, read every {ROUND} updates: "
        "it is the paper's measure, and test images pick it. "
        "Probes read the lighting group from test images; chance is 20. "
        "Tight clusters of people can push a probe below chance, so those within people take each "
        "person's mean off first.",
    )
    titles = {"loss": "Training loss", "mmd": "Gaussian MMD", "accuracy": "Test accuracy"}
    panels = {
        title: {m: c[key] for m, c in curves.items() if key != "mmd" or m in ("plain", "gaussian")}
        for key, title in titles.items()
    }
    chart = plots.curves(panels, "updates", f"The first seed, on {data['name']}", ROUND)
    text = "The second layer for the training images, with each person's id."
    return Outcome(
        f"Lighting-invariant features: {data['name']}",
        f"{len(data['people'])} people, {data['train']} training and {data['test']} test images.",
        data,
        methods,
        table,
        [Section("Training", "", [chart]), Section("Figure 1", text, figures)],
        ([SYNTHETIC] if data["synthetic"] else []) + results.warnings_of(methods),
    )
