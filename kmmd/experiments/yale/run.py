"""The trainer: every method, over the seeds."""

from pathlib import Path

from kmmd.experiments import results
from kmmd.experiments.datasets import yale_splits
from kmmd.experiments.job import Job, Outcome
from kmmd.experiments.yale import page
from kmmd.experiments.yale.study import Study
from kmmd.experiments.yale.trial import TrainedNetwork


def run(job: Job, folder: Path) -> Outcome:
    study, first = Study(job), job.seeds[0]
    faces = "real faces" if job.data else "synthetic faces"
    methods, curves, figures = {}, {}, []
    for method in job.methods:
        compiled, runs = study.method(job.config, method), []
        for seed in job.seeds:
            trial = TrainedNetwork(study, compiled, seed)
            history = trial.train_and_watch()
            audit = folder / method / "audit.html" if seed == first and job.data else None
            runs.append(trial.figures(history, audit))
            if seed == first:
                curves[method] = history
                results.save(trial.model(), folder / method, "hidden")
                if not job.data:
                    (folder / method / "SYNTHETIC.txt").write_text(page.SYNTHETIC + "\n", "utf-8")
                if method != "linear":
                    figures.append(page.figure_1(trial, f"Method: {method}; {faces}"))
        methods[method] = results.summary(runs)

    split = study.split(first)
    if job.data:
        yale_splits.write(folder / "split.csv", study.faces, split)
    data = {
        "name": "Extended Yale B" if job.data else "synthetic faces",
        "synthetic": not job.data,
        "fingerprint": study.faces.fingerprint,
        "split": job.split.name if job.split else "drawn by seed",
        "train": len(split.train),
        "test": len(split.test),
        "people": study.people.tolist(),
    }
    return page.outcome(job, data, methods, curves, figures)
