"""Section 3.4: a generator trained on the MMD between its samples and real digits."""

import dataclasses
from pathlib import Path
from typing import Any

import keras
import numpy as np

from kmmd.datasets import mnist
from kmmd.evidence import auditing, plots
from kmmd.evidence.report import Picture, Section, Table
from kmmd.experiments import results, sample_quality, training
from kmmd.experiments.job import Job, Outcome, Problem, Score
from kmmd.experiments.sample_quality import SAMPLES, Judge, flat
from kmmd.experiments.settings import Amount, Count, Flag, Positive, Recipe, Sizes, Whole, Width
from kmmd.losses import MMDLoss
from kmmd.models.autoencoder import Autoencoder
from kmmd.models.generator import Generator


@dataclasses.dataclass(frozen=True)
class Config(Recipe):
    sqrt: Flag = False
    digits: Count = 1000
    width: Width = 32
    hidden: Sizes = (64, 128)
    #: Real digits in a batch, and samples beside them.
    batch_size: Width = 1000
    redraw_every: Count = 200
    steps: Count = 3000
    learning_rate: Positive = 0.01
    #: The width of the autoencoder's code to generate in; 0 generates pixels.
    code_units: Whole = 0
    code_hidden: Sizes = (384, 128)
    code_noise: Amount = 0.3
    code_steps: Count = 20_000


RECIPES = {
    "paper": Config(ladder=4),
    "best": Config(
        bandwidth=0.5,
        ladder=5,
        sqrt=True,
        digits=60_000,
        width=16,
        hidden=(128, 256, 256),
        redraw_every=1,
        steps=10_000,
        learning_rate=3e-3,
        code_units=12,
    ),
}
METHODS = dict.fromkeys(RECIPES, ("mmd",))
PUBLISHED_PARZEN = 282


def _adam(peak: float, steps: int, **options: float) -> keras.Optimizer:
    """A short rise, since the first updates can kill ReLU units, and a cosine decay."""
    rise = steps // 30
    schedule = keras.optimizers.schedules.CosineDecay(
        peak / 100, steps - rise, warmup_target=peak, warmup_steps=max(rise, 1)
    )
    return keras.optimizers.Adam(schedule, epsilon=1e-10, **options)


def train_autoencoder(
    config: Config, images: np.ndarray, seed: int, checkpoint: Path | None = None
) -> Autoencoder | None:
    def build() -> Autoencoder:
        options: dict[str, Any] = {
            "hidden": config.code_hidden,
            "code": "sphere",
            "code_noise": config.code_noise,
        }
        model = Autoencoder(images.shape[1:], config.code_units, seed=seed, **options)
        model.compile(_adam(3e-3, config.code_steps), steps_per_execution=50)
        return model

    if not config.code_units:
        return None
    plan: dict[str, Any] = {
        "batch_size": 200,
        "steps": config.code_steps,
        "label": f"autoencoder, seed {seed}",
    }
    return training.fit_images(build, images[: config.digits], checkpoint=checkpoint, **plan)[0]


def train(
    config: Config,
    images: np.ndarray,
    autoencoder: Autoencoder | None,
    seed: int,
    checkpoint: Path | None = None,
) -> tuple[Generator, list[float]]:
    def build() -> Generator:
        model = Generator(
            images.shape[1:],
            config.width,
            config.hidden,
            samples=config.batch_size,
            redraw_every=config.redraw_every,
            autoencoder=autoencoder,
            seed=seed,
        )
        loss = MMDLoss(config.kernel(), sqrt=config.sqrt)
        # The gradient shrinks with the loss, and Adam's usual long memory would shrink the steps.
        optimizer = _adam(config.learning_rate, config.steps, beta_2=0.98)
        model.compile(optimizer, loss, steps_per_execution=50)
        return model

    plan: dict[str, Any] = {
        "batch_size": config.batch_size,
        "steps": config.steps,
        "label": f"mmd, seed {seed}",
    }
    return training.fit_images(build, images[: config.digits], checkpoint=checkpoint, **plan)


def run(job: Job, folder: Path) -> Outcome:
    data, config = mnist.load(job.data), job.config
    store, judge = job.store("checkpoints", data.fingerprint), Judge(data, config.digits)
    gaussian = sample_quality.fitted_gaussian(judge.train, SAMPLES, job.seeds[0])
    runs, sections = [], []
    for seed in job.seeds:
        autoencoder = train_autoencoder(config, data.train, seed, store / f"autoencoder-{seed}")
        model, losses = train(config, data.train, autoencoder, seed, store / f"mmd-{seed}")
        samples = flat(model.generate(SAMPLES, seed))
        runs.append({"seed": seed, **judge.score(samples)})
        if seed == job.seeds[0]:
            results.save(model, folder / "mmd")
            both = [samples[:1000], judge.test[:1000]]
            origin = np.repeat(["generated", "real"], [len(part) for part in both])
            auditing.audit(np.concatenate(both), origin).to_html(folder / "mmd" / "audit.html")
            sections = _pictures(model, samples, gaussian, judge, losses)

    methods = {"mmd": results.summary(runs)}
    references = {"real": judge.score_real(), "gaussian": judge.score(gaussian)}
    columns = {"Generator": methods["mmd"], "Real digits": references["real"]}
    columns["Fitted Gaussian"] = references["gaussian"]
    shares = np.mean([r["class_shares"] for r in runs], axis=0)
    methods["mmd"] |= {"class_shares": shares.tolist(), "references": references}
    by_class = Table(
        ["Class", *map(str, judge.classes)],
        [[name, *(f"{s:.1%}" for s in found["class_shares"])] for name, found in columns.items()],
    )
    about = {
        "name": "IDX images",
        "fingerprint": data.fingerprint,
        "train": len(judge.train),
        "test": len(judge.test),
        "classifier_accuracy": judge.accuracy,
    }
    space = f"a code of {config.code_units} units" if config.code_units else "pixels"
    return Outcome(
        "A generator trained on MMD",
        f"{len(judge.train):,} training images, compared as {space}.",
        about,
        methods,
        _table(columns, judge),
        [Section("Classes", "As the classifier sees them.", [by_class]), *sections],
        spent=store,
    )


def _table(columns: dict[str, dict[str, Any]], judge: Judge) -> Table:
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


def _pictures(
    model: Generator, samples: np.ndarray, gaussian: np.ndarray, judge: Judge, losses: list[float]
) -> list[Section]:
    def grid(rows: np.ndarray, columns: int, caption: str, signed: bool = False) -> Picture:
        return plots.grid(rows.reshape(-1, *model.image_shape), columns, caption, signed=signed)

    last = (model.autoencoder.decoder if model.autoencoder else model.network).layers[-2]
    figure_2 = [
        grid(last.kernel.numpy()[:100], 10, "Weights of the last layer", signed=True),
        grid(samples[:100], 10, "The first 100 samples, unpicked"),
        grid(gaussian[:100], 10, "A fitted Gaussian, for comparison"),
    ]
    ends = np.random.default_rng(0).uniform(-1, 1, (2, 6, model.width))
    paths = np.linspace(ends[0], ends[1], 16, axis=1, dtype="float32").reshape(-1, model.width)
    walk = grid(np.asarray(model(paths)), 16, "Straight lines between random inputs")
    neighbours = judge.train[sample_quality.nearest(samples[:48], judge.train)[1][:, 0]]
    pairs = np.stack([samples[:48].reshape(3, 16, -1), neighbours.reshape(3, 16, -1)], axis=1)
    curve = plots.curves(
        {"log10 of the loss": {"mmd": np.log10(np.maximum(losses, 1e-12)).tolist()}},
        "updates",
        "First seed",
        training.ROUND,
    )
    return [
        Section("Figure 2", "", figure_2),
        Section("Interpolations", "", [walk]),
        Section("Nearest training digits", "", [grid(pairs, 16, "Each sample, above its nearest")]),
        Section("Training", "", [curve]),
    ]


def problem(job: Job) -> Problem:
    """The MMD from validation digits, under a fixed kernel. The loss has no weight to search."""
    data = mnist.load(job.data)
    judge = Judge(data, job.config.digits)
    autoencoders = {seed: train_autoencoder(job.config, data.train, seed) for seed in job.seeds}
    reach = (0.25, 2.0) if job.config.relative else (0.3, 30.0)

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.but(**values, steps=max(1, round(share * job.config.steps)))
        scores = []
        for seed, autoencoder in autoencoders.items():
            samples = flat(train(config, data.train, autoencoder, seed)[0].generate(SAMPLES, seed))
            scores.append(
                (judge.recognise(samples)["confident"], judge.mmd(samples, judge.validation))
            )
        confident, distance = np.mean(scores, axis=0)
        return Score(-distance, confident, distance)

    space = {"bandwidth": reach, "learning_rate": (5e-4, 3e-2)}
    return Problem(space, evaluate, {"data": data.fingerprint}, "confident share", "validation MMD")
