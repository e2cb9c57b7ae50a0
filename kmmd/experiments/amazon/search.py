"""What `kmmd tune amazon` searches."""

import itertools

import numpy as np

from kmmd.evidence.audit import attack, probes
from kmmd.experiments.amazon.methods import Evidence, Fitted, Methods
from kmmd.experiments.amazon.tasks import accuracy, evidence_for, parse_tasks
from kmmd.experiments.datasets import reviews
from kmmd.experiments.job import Job
from kmmd.support import checks
from kmmd.tuning.problem import Score, SearchProblem


def reverse_validation(
    fitter: Methods, method: str, seen: Evidence, fitted: Fitted, seed: int
) -> Fitted:
    """The same method, fitted from the target under its predicted labels back to the source.

    If the predictions are good, it does well on source reviews, whose labels are known.
    """
    guesses, held = fitted.predict(seen.target), len(seen.validation_labels)
    if len(set(guesses[held:])) < 2:
        return Fitted(lambda x: np.full(x.shape[0], guesses[-1]))
    back = Evidence(
        seen.target[held:], guesses[held:], seen.target[:held], guesses[:held], seen.source
    )
    return fitter.fit(method, back, seed)


def search(job: Job) -> SearchProblem:
    """Mean accuracy on development reviews, or by the paper's protocol on test reviews."""
    tasks, (method,) = parse_tasks(job.tasks), job.methods
    objective = checks.choice("--objective", job.objective or "reverse", ("reverse", "target"))
    data = reviews.load(job.data, job.config.min_count)
    reach = (0.5, 3.0) if job.config.relative else (0.3, 30.0)
    space = {
        "linear_svm": {"linear_c": (0.01, 10.0)},
        "rbf_svm": {"rbf_c": (0.3, 30.0), "rbf_gamma": (0.03, 3.0)},
        "tca": {"tca_mu": (1e-3, 10.0), "tca_c": (0.1, 10.0)},
        "nn": {"plain_dropout": (0.1, 0.8), "plain_learning_rate": (1e-3, 3e-2)},
        "nn_mmd_counts": {"counts_weight": (0.2, 10.0), "counts_bandwidth": reach},
        "nn_mmd": {"weight": (0.2, 10.0), "bandwidth": reach},
    }[method]

    def evaluate(values: dict[str, float], share: float) -> Score:
        config = job.config.with_settings(**values, epochs=max(1, round(share * job.config.epochs)))
        fitter, scores = Methods(config, len(data.vocabulary)), []
        for task, seed in itertools.product(tasks, job.seeds):
            seen, source, target = evidence_for(
                data, task, seed, development=job.protocol != "paper"
            )
            fitted = fitter.fit(method, seen, seed)
            score = on_target = accuracy(fitted, data, target)
            x = data.counts[np.r_[source, target]]
            features = fitted.features(x) if fitted.features else fitted.predict(x)[:, None]
            domains = np.repeat([0, 1], [len(source), len(target)])
            bias = probes.linear(features, domains, attack.Options())
            if objective == "reverse":
                score = accuracy(
                    reverse_validation(fitter, method, seen, fitted, seed), data, source
                )
            scores.append((score, bias, on_target))
        score, bias, on_target = np.mean(scores, axis=0)
        # Target accuracy is kept beside the reverse score to measure what doing without it costs.
        return Score(score, score, bias, {"target_accuracy": on_target})

    identity = {"data": data.fingerprint, "tasks": tasks, "objective": objective}
    name = "target accuracy" if objective == "target" else "reverse validation accuracy"
    return SearchProblem(space, evaluate, identity, name, "linear domain probe")
