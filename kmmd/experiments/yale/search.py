"""What `kmmd tune yale` searches."""

import numpy as np

from kmmd.experiments import results
from kmmd.experiments.job import Job
from kmmd.experiments.yale.study import Study
from kmmd.experiments.yale.trial import TrainedNetwork
from kmmd.tuning.problem import Score, SearchProblem


def search(job: Job) -> SearchProblem:
    """Validation accuracy less a tenth of the linear probe; for `plain`, the accuracy alone."""
    study, (method,) = Study(job), job.methods
    reach = (0.1, 1.5) if job.config.relative else (3.0, 40.0)
    network = {"dropout": (0.2, 0.7), "second_dropout": (0.1, 0.7), "learning_rate": (7e-4, 4e-3)}
    space = {
        "plain": {f"plain_{name}": span for name, span in network.items()},
        "linear": {"linear_weight": (1e-3, 10.0)},
        "default": {"weight": (0.3, 30.0)},
        "gaussian": {"weight": (0.5, 10.0), "bandwidth": reach},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.with_settings(**values, steps=max(1, round(share * job.config.steps)))
        compiled, scores = study.method(config, method), []
        for seed in job.seeds:
            trial = TrainedNetwork(study, compiled, seed)
            trial.train()
            rows = trial.in_a_group(trial.validation)
            probe = results.linear_probe(trial.features(rows), trial.split.lighting[rows])
            scores.append((trial.accuracy(trial.validation), probe))  # None becomes NaN
        accuracy, probe = np.array(scores, float).mean(axis=0)
        return Score(accuracy - 0.1 * probe * (method != "plain"), accuracy, probe)

    rows = study.given and [part.tolist() for part in study.given]
    identity = {"data": study.faces.fingerprint, "split": rows}
    faces = "" if job.data else " (synthetic faces)"
    return SearchProblem(
        space, evaluate, identity, f"validation accuracy{faces}", "linear lighting probe"
    )
