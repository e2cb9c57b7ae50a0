"""The trainer: the generator over the seeds, beside real digits and a fitted Gaussian."""

from pathlib import Path

import numpy as np

from kmmd.evidence import auditing
from kmmd.experiments import results
from kmmd.experiments.datasets import mnist
from kmmd.experiments.generator import page, sample_quality
from kmmd.experiments.generator.methods import train, train_autoencoder
from kmmd.experiments.generator.sample_quality import SAMPLES, Judge, flat
from kmmd.experiments.job import Job, Outcome


def run(job: Job, folder: Path) -> Outcome:
    data, config = mnist.load(job.data), job.config
    store, judge = job.store("checkpoints", data.fingerprint), Judge(data, config.digits)
    gaussian = sample_quality.fitted_gaussian(judge.train, SAMPLES, job.seeds[0])
    runs, sections = [], []
    for seed in job.seeds:
        autoencoder = train_autoencoder(config, data.train, seed, store / f"autoencoder-{seed}")
        model = train(config, data.train, autoencoder, seed, store / f"mmd-{seed}")
        samples = flat(model.generate(SAMPLES, seed))
        runs.append({"seed": seed, **judge.score(samples)})
        if seed == job.seeds[0]:
            results.save(model, folder / "mmd")
            both = [samples[:1000], judge.test[:1000]]
            origin = np.repeat(["generated", "real"], [len(part) for part in both])
            auditing.audit(np.concatenate(both), origin).to_html(folder / "mmd" / "audit.html")
            sections = page.pictures(model, samples, gaussian, judge)

    methods = {"mmd": results.summary(runs)}
    references = {"real": judge.score_real(), "gaussian": judge.score(gaussian)}
    columns = {"Generator": methods["mmd"], "Real digits": references["real"]}
    columns["Fitted Gaussian"] = references["gaussian"]
    shares = np.mean([r["class_shares"] for r in runs], axis=0)
    methods["mmd"] |= {"class_shares": shares.tolist(), "references": references}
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
        page.table(columns, judge),
        sections,
        checkpoints=store,
    )
