"""What `kmmd tune autoencoder` searches."""

import numpy as np

from kmmd.datasets import mnist
from kmmd.experiments import results
from kmmd.experiments.autoencoder.methods import PROBED, score, train
from kmmd.experiments.job import Job
from kmmd.tuning.problem import Problem, Score


def search(job: Job[None]) -> Problem:
    """Denoising loss on held-out training digits; the best recipe adds 1 for each point of leak."""
    data, (method,) = mnist.load(job.data), job.methods
    held = min(PROBED, len(data.train) // 6)
    # Where the probes only describe a trial, fewer digits will do.
    probed = PROBED if job.recipe == "best" else PROBED // 8
    reach = (0.4, 1.5) if job.config.relative else (2.0, 10.0)
    space = {
        "ae": {"ae_learning_rate": (1e-3, 0.1)},
        "dae": {"dae_learning_rate": (2e-3, 0.1)},
        "cae": {"contraction": (1e-2, 10.0)},
        "mmd": {"weight": (5e3, 1e5) if job.recipe == "best" else (1e3, 3e4), "bandwidth": reach},
        "mmd_dae": {"dae_weight": (3.0, 3e4)},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.with_settings(**values, steps=max(1, round(share * job.config.steps)))
        models = (train(config, method, data.train[:-held], seed)[0] for seed in job.seeds)
        found = results.summary(
            [score(model, data.train[-held:], probed=probed) for model in models]
        )
        loss = found["denoising_loss"]
        probes = {name: found[name] or np.nan for name in results.PROBES}
        best, of_svms = max(probes.values()), max(probes["linear_probe"], probes["rbf_probe"])

        def objective(probe: float) -> float:
            return -loss - 100 * (probe - 0.5) * (job.recipe == "best")

        two_probes = Score(objective(of_svms), loss, of_svms, probes)
        return Score(objective(best), loss, best, probes, by_two_probes=two_probes)

    return Problem(space, evaluate, {"data": data.fingerprint}, "denoising loss", "the best probe")
