"""The trainer: every method, over the seeds."""

import functools
from pathlib import Path

from kmmd.datasets import yale_splits
from kmmd.experiments import results
from kmmd.experiments.job import Job, Outcome
from kmmd.experiments.yale import page
from kmmd.experiments.yale.recipes import Options
from kmmd.experiments.yale.study import Study
from kmmd.models.classifier import with_preprocessing


def run(job: Job[Options], folder: Path) -> Outcome:
    study, first = Study(job), job.seeds[0]
    faces = "real faces" if job.data else "synthetic faces"
    # The plain network is the Gaussian one at a weight of 0, which also logs its MMD.
    learners = functools.cache(functools.partial(study.learner, job.config))
    methods, curves, figures = {}, {}, []
    for method in job.methods:
        learner, runs = learners("linear" if method == "linear" else "gaussian"), []
        for seed in job.seeds:
            audit = folder / method / "audit.html" if seed == first and job.data else None
            found, history = study.once(learner, method, seed, audit)
            runs.append(found)
            if seed == first:
                curves[method] = history
                model = with_preprocessing(study.pixels, study.prepared, learner.network)
                results.save(model, folder / method, "hidden")
                if not job.data:
                    (folder / method / "SYNTHETIC.txt").write_text(page.SYNTHETIC + "\n", "utf-8")
                if method != "linear":
                    figures.append(page.figure_1(study, learner, f"Method: {method}; {faces}"))
        methods[method] = results.summary(runs)

    split = study.split(first)
    if job.data:
        yale_splits.write(folder / "split.csv", study.faces, split)
    data = {
        "name": "Extended Yale B" if job.data else "synthetic faces",
        "synthetic": not job.data,
        "fingerprint": study.faces.fingerprint,
        "split": job.options.split.name if job.options.split else "drawn by seed",
        "train": len(split.train),
        "test": len(split.test),
        "people": study.people.tolist(),
    }
    return page.outcome(job, data, methods, curves, figures)
