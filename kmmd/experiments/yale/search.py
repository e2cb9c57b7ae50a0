"""What `kmmd tune yale` searches."""

import numpy as np

from kmmd.experiments.job import Job
from kmmd.experiments.yale.recipes import Options
from kmmd.experiments.yale.study import Study
from kmmd.tuning.problem import Problem, Score


def search(job: Job[Options]) -> Problem:
    """Validation accuracy less a tenth of the linear probe; for `plain`, the accuracy alone."""
    study, (method,) = Study(job), job.methods
    reach = (0.1, 1.5) if job.config.relative else (3.0, 20.0)
    space = {
        "plain": {"dropout": (0.03, 0.7), "learning_rate": (2e-4, 1e-2)},
        "linear": {"linear_weight": (1e-3, 10.0)},
        "gaussian": {"weight": (0.5, 10.0), "bandwidth": reach},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.with_settings(**values, steps=max(1, round(share * job.config.steps)))
        learner, scores = study.learner(config, method), []
        for seed in job.seeds:
            split = study.split(seed)
            rows = split.test[study.validation[split.test]]
            study.train(learner, config, method, seed, [])
            probe = study.leak(learner, split, rows)["linear_probe"]
            scores.append((study.accuracy(learner, rows), probe))  # None becomes NaN
        accuracy, probe = np.array(scores, float).mean(axis=0)
        return Score(accuracy - 0.1 * probe * (method != "plain"), accuracy, probe)

    rows = study.given and [part.tolist() for part in study.given]
    identity = {"data": study.faces.fingerprint, "split": rows}
    faces = "" if job.data else " (synthetic faces)"
    return Problem(
        space, evaluate, identity, f"validation accuracy{faces}", "linear lighting probe"
    )
