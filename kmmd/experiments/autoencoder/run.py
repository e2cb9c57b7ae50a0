"""The trainer: every method, over the seeds."""

from pathlib import Path

from kmmd.datasets import mnist
from kmmd.experiments import results
from kmmd.experiments.autoencoder import page
from kmmd.experiments.autoencoder.methods import score, train
from kmmd.experiments.job import Job, Outcome


def run(job: Job[None], folder: Path) -> Outcome:
    data = mnist.load(job.data)
    store = job.store("checkpoints", data.fingerprint)
    methods, first_runs = {}, {}
    for method in job.methods:
        runs = []
        for seed in job.seeds:
            first = seed == job.seeds[0]
            trained = train(job.config, method, data.train, seed, store / f"{method}-{seed}")
            model = trained.model
            found = score(model, data.test, folder / method / "audit.html" if first else None)
            problems = model.penalty.problems() if model.penalty else {}
            runs.append({"seed": seed, **found, "problems": problems})
            if first:
                results.save(model, folder / method)
                first_runs[method] = trained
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
        page.table(methods),
        page.sections(first_runs, data.test[:16]),
        results.warnings_of(methods),
        checkpoints=store,
    )
