"""The trainer: every method, over the seeds."""

from pathlib import Path

from kmmd.experiments import results
from kmmd.experiments.autoencoder import page
from kmmd.experiments.autoencoder.methods import PROBED, score, train
from kmmd.experiments.datasets import mnist
from kmmd.experiments.job import Job, Outcome


def run(job: Job, folder: Path) -> Outcome:
    data = mnist.load(job.data)
    store = job.store("checkpoints", data.fingerprint)
    noise = job.config.scoring_noise
    methods, models = {}, {}
    for method in job.methods:
        runs = []
        for seed in job.seeds:
            first = seed == job.seeds[0]
            model = train(job.config, method, data.train, seed, store / f"{method}-{seed}")
            audit = folder / method / "audit.html" if first else None
            scores = score(model, data.test, noise, audit, PROBED if job.is_probed(seed) else 0)
            problems = model.penalty.problems() if model.penalty else {}
            runs.append({"seed": seed, **scores, "problems": problems})
            if first:
                results.save(model, folder / method)
                models[method] = model
        methods[method] = results.summary(runs)

    count = len(data.train[: job.config.digits])
    about = {
        "name": "IDX images",
        "fingerprint": data.fingerprint,
        "train": count,
        "test": len(data.test),
    }
    return Outcome(
        "Noise-insensitive autoencoders",
        f"{count:,} training images and a code of {job.config.units} units.",
        about,
        methods,
        page.table(methods, noise),
        page.sections(models, data.test[:16], noise),
        results.warnings_of(methods),
        checkpoints=store,
    )
