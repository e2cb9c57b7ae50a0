"""What `kmmd tune generator` searches."""

import numpy as np

from kmmd.experiments.datasets import mnist
from kmmd.experiments.generator.methods import train, train_autoencoder
from kmmd.experiments.generator.sample_quality import SAMPLES, Judge, flat
from kmmd.experiments.job import Job
from kmmd.tuning.problem import Score, SearchProblem


def search(job: Job) -> SearchProblem:
    """The MMD from validation digits, under a fixed kernel. The loss has no weight to search."""
    data = mnist.load(job.data)
    judge = Judge(data, job.config.digits)
    autoencoders = {seed: train_autoencoder(job.config, data.train, seed) for seed in job.seeds}
    reach = (0.25, 2.0) if job.config.relative else (0.3, 30.0)

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.with_settings(**values, steps=max(1, round(share * job.config.steps)))
        scores = []
        for seed, autoencoder in autoencoders.items():
            samples = flat(train(config, data.train, autoencoder, seed).generate(SAMPLES, seed))
            scores.append(
                (judge.recognise(samples)["confident"], judge.mmd(samples, judge.validation))
            )
        confident, distance = np.mean(scores, axis=0)
        return Score(-distance, confident, distance)

    space = {"bandwidth": reach, "learning_rate": (5e-4, 3e-2)}
    return SearchProblem(
        space, evaluate, {"data": data.fingerprint}, "confident share", "validation MMD"
    )
