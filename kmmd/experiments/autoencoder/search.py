"""What `kmmd tune autoencoder` searches."""

import numpy as np

from kmmd.experiments import results
from kmmd.experiments.autoencoder.methods import PROBED, score, train
from kmmd.experiments.datasets import mnist
from kmmd.experiments.job import Job
from kmmd.tuning.problem import Score, SearchProblem


def search(job: Job) -> SearchProblem:
    """Denoising loss on held-out training digits; the best recipe adds 1 for each point of leak."""
    data, (method,) = mnist.load(job.data), job.methods
    held = min(PROBED, len(data.train) // 6)
    # Where the probes only describe a trial, fewer digits will do.
    probed = PROBED if job.recipe == "best" else PROBED // 8
    reach = (0.4, 1.5) if job.config.relative else (2.0, 12.0)
    weight = (5e3, 1e5) if job.recipe == "best" else (2e3, 6e4)
    rate = (2e-3, 2e-2) if job.config.optimizer == "adam" else (5e-3, 0.05)
    noise = (0.1, 0.7)
    space = {
        "ae": {"ae_learning_rate": (1e-3, 0.1)},
        "dae": {"dae_learning_rate": (2e-3, 0.1), "dae_noise": noise},
        "cae": {"contraction": (1e-2, 10.0)},
        "mmd": {"weight": weight, "bandwidth": reach, "noise": noise, "learning_rate": rate},
        "mmd_dae": {"dae_weight": (300.0, 1e4), "mmd_dae_noise": (0.2, 0.5)},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.with_settings(**values, steps=max(1, round(share * job.config.steps)))
        models = (train(config, method, data.train[:-held], seed) for seed in job.seeds)
        summary = results.summary(
            [
                score(model, data.train[-held:], config.scoring_noise, probed=probed)
                for model in models
            ]
        )
        loss = summary["denoising_loss"]
        probes = {name: summary[name] or np.nan for name in results.PROBES}
        best, of_svms = max(probes.values()), max(probes["linear_probe"], probes["rbf_probe"])

        extra = {**probes, "plain_svm": summary["plain_svm"] or np.nan}

        def objective(probe: float) -> float:
            return -loss - 100 * (probe - 0.5) * (job.recipe == "best")

        two_probes = Score(objective(of_svms), loss, of_svms, extra)
        return Score(objective(best), loss, best, extra, by_two_probes=two_probes)

    return SearchProblem(
        space, evaluate, {"data": data.fingerprint}, "denoising loss", "the best probe"
    )
