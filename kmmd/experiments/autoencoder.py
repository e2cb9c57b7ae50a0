"""Section 3.3: autoencoders whose code does not tell a noisy digit from a clean one."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.datasets import mnist
from kmmd.evidence import plots
from kmmd.evidence.report import Section, Table
from kmmd.experiments import results, training
from kmmd.experiments.job import Job, Outcome, Problem, Score
from kmmd.experiments.settings import Amount, Count, Flag, Positive, Rate, Recipe, Sizes, Width
from kmmd.models.autoencoder import Autoencoder


@dataclasses.dataclass(frozen=True)
class Config(Recipe):
    weight: Amount = 8320.0
    dae_weight: Amount = 300.0
    standardize: Flag = False
    contraction: Amount = 0.0517
    noise: Rate = 0.3
    digits: Count = 10_000
    units: Width = 100
    hidden: Sizes = ()
    steps: Count = 3000
    batch_size: Width = 100
    #: The rate with a penalty. The AE and the CAE share a rate, and the DAE has its own.
    learning_rate: Positive = 0.02
    ae_learning_rate: Positive = 0.00848
    dae_learning_rate: Positive = 0.0482
    momentum: Rate = 0.9
    #: The longest gradient of a variable, if not 0. A standardised unit can have a huge one.
    clip_norm: Amount = 0.0


RECIPES = {
    "paper": Config(bandwidth=7.17, relative=False),
    "best": Config(
        bandwidth=0.5,
        weight=20_000.0,
        standardize=True,
        hidden=(128,),
        batch_size=250,
        clip_norm=20.0,
        ae_learning_rate=0.00973,
    ),
}
METHODS = {"paper": ("ae", "dae", "cae", "mmd", "mmd_dae"), "best": ("ae", "mmd")}
PAPER = {"ae": 78.6, "dae": 82.5, "cae": 77.9, "mmd": 61.1, "mmd_dae": 72.9}
#: Every model is scored at this share of zeroed pixels, whatever it was trained with.
NOISE = 0.3
#: The SVMs see this many digits, each clean and noisy.
PROBED = 4000


def build(config: Config, method: str, shape: tuple[int, ...], seed: int) -> Autoencoder:
    weight = {"mmd": config.weight, "mmd_dae": config.dae_weight}.get(method)
    model = Autoencoder(
        shape,
        config.units,
        hidden=config.hidden,
        noise=config.noise,
        denoise=method.endswith("dae"),
        contraction=config.contraction * (method == "cae"),
        penalty=None if weight is None else config.penalty(weight, standardize=config.standardize),
        seed=seed,
    )
    plain_rate = config.dae_learning_rate if method == "dae" else config.ae_learning_rate
    rate = plain_rate if weight is None else config.learning_rate
    optimizer = keras.optimizers.SGD(rate, config.momentum, clipnorm=config.clip_norm or None)
    model.compile(optimizer, steps_per_execution=50)
    return model


def train(
    config: Config, method: str, images: np.ndarray, seed: int, checkpoint: Path | None = None
) -> tuple[Autoencoder, list[float]]:
    return training.fit_images(
        lambda: build(config, method, images.shape[1:], seed),
        images[: config.digits],
        batch_size=config.batch_size,
        steps=config.steps,
        label=f"{method}, seed {seed}",
        checkpoint=checkpoint,
    )


def noisy_copy(images: np.ndarray) -> np.ndarray:
    return images * (np.random.default_rng(0).random(images.shape, "float32") >= NOISE)


def score(model: Autoencoder, images: np.ndarray, page: Path | None = None) -> dict[str, Any]:
    """The denoising loss, and how well SVMs tell clean from noisy codes."""
    noisy, count = noisy_copy(images), min(PROBED, len(images))
    codes = np.asarray(model.encoder(model.images(np.concatenate([images[:count], noisy[:count]]))))
    # A digit's two copies stay in one fold. Apart, each would pull the other to the wrong side.
    options: dict[str, Any] = {
        "units": np.tile(np.arange(count), 2),
        "max_rows": 2 * PROBED,
        "linear": "svm",
    }
    ids = np.repeat([0, 1], count)
    return {
        **results.leak(codes, ids, page=page, names=("clean", "noisy"), **options),
        "denoising_loss": model.denoising_loss(images, noisy),
    }


def run(job: Job, folder: Path) -> Outcome:
    data = mnist.load(job.data)
    store = job.store("checkpoints", data.fingerprint)
    shown = data.test[:16]
    methods, curves, filters, drawn = {}, {}, [], [shown / 255, noisy_copy(shown) / 255]
    for method in job.methods:
        runs = []
        for seed in job.seeds:
            first = seed == job.seeds[0]
            model, losses = train(job.config, method, data.train, seed, store / f"{method}-{seed}")
            found = score(model, data.test, folder / method / "audit.html" if first else None)
            problems = model.penalty.problems() if model.penalty else {}
            runs.append({"seed": seed, **found, "problems": problems})
            if first:
                results.save(model, folder / method)
                curves[method] = losses
                weights = model.encoder.layers[2].kernel.numpy().T.reshape(-1, *shown.shape[1:])
                filters.append(plots.grid(weights[:100], 10, method, signed=True))
                drawn.append(np.asarray(model(model.images(noisy_copy(shown)))))
        methods[method] = results.summary(runs)

    table = Table(
        ["Model", "Paper's SVM", "Linear SVM", "RBF SVM", "Denoising loss"],
        [
            [
                m,
                PAPER[m],
                *(results.cell(r, f"{kind}_probe") for kind in ("linear", "rbf")),
                f"{r['denoising_loss']:.1f}",
            ]
            for m, r in methods.items()
        ],
        f"Test digits with {NOISE:.0%} of pixels zeroed, at the last step; the recipe was set on "
        "held-out training digits. SVMs tell clean from noisy codes, in percent; chance is 50. "
        "A dead code would fool both, and would show in the loss.",
    )
    rows = f"From the top: clean, noisy, then from the noisy digits {', '.join(methods)}"
    loss = plots.curves({"Loss, with any penalty": curves}, "updates", "First seed", training.ROUND)
    sections = [
        Section("Figure 3: filters", "", filters),
        Section("Reconstructions", "", [plots.grid(np.concatenate(drawn), len(shown), rows)]),
        Section("Training", "", [loss]),
    ]
    count = len(data.train[: job.config.digits])
    about = {
        "name": "IDX images",
        "fingerprint": data.fingerprint,
        "train": count,
        "test": len(data.test),
    }
    lead = f"{count:,} training images and {job.config.units} sigmoid units."
    warnings = results.warnings_of(methods)
    return Outcome(
        "Noise-insensitive autoencoders", lead, about, methods, table, sections, warnings, store
    )


def problem(job: Job) -> Problem:
    """Denoising loss on held-out training digits; the best recipe adds 1 for each point of leak."""
    data, (method,) = mnist.load(job.data), job.methods
    held = min(PROBED, len(data.train) // 6)
    reach = (0.4, 1.5) if job.config.relative else (2.0, 10.0)
    space = {
        "ae": {"ae_learning_rate": (1e-3, 0.1)},
        "dae": {"dae_learning_rate": (2e-3, 0.1)},
        "cae": {"contraction": (1e-2, 10.0)},
        "mmd": {"weight": (1e3, 3e4), "bandwidth": reach},
        "mmd_dae": {"dae_weight": (3e2, 3e4)},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.but(**values, steps=max(1, round(share * job.config.steps)))
        models = (train(config, method, data.train[:-held], seed)[0] for seed in job.seeds)
        found = results.summary([score(model, data.train[-held:]) for model in models])
        loss, linear, rbf = (
            found[k] or np.nan for k in ("denoising_loss", "linear_probe", "rbf_probe")
        )
        leak = max(linear, rbf)
        objective = -loss - 100 * (leak - 0.5) * (job.recipe == "best")
        return Score(objective, loss, leak, {"linear_probe": linear, "rbf_probe": rbf})

    return Problem(space, evaluate, {"data": data.fingerprint}, "denoising loss", "the better SVM")
