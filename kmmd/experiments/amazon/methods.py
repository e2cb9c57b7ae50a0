"""The methods of section 3.1. They are given no target label, so none can reach training."""

from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.preprocessing import normalize

from kmmd.experiments import training
from kmmd.experiments.amazon import baselines
from kmmd.experiments.amazon.baselines import Matrix
from kmmd.experiments.amazon.recipes import Config
from kmmd.models.classifier import classifier, with_preprocessing
from kmmd.models.preprocessing import TfIdf
from kmmd.training.batches import balanced_batches

#: Source rows in a batch, and as many target rows.
BATCH = 100


class Evidence(NamedTuple):
    """All that a method may learn from, as counts."""

    source: Matrix
    labels: np.ndarray
    validation: Matrix  # of the source domain
    validation_labels: np.ndarray
    target: Matrix


class Fitted(NamedTuple):
    """Functions of counts. A network's hold until the same `Methods` fits again."""

    predict: Callable[[Matrix], np.ndarray]
    features: Callable[[Matrix], np.ndarray] | None = None
    model: Callable[[], keras.Model] | None = None
    problems: Any = None


class Methods:
    """Fits any method, compiling each kind of network once."""

    def __init__(self, config: Config, width: int) -> None:
        self.config, self.width = config, width
        self._learners: dict[Config, training.Reusable] = {}

    def fit(self, method: str, counts: Evidence, seed: int) -> Fitted:
        c = self.config
        if method == "nn_mmd_counts":
            own = c.with_settings(bandwidth=c.counts_bandwidth, weight=c.counts_weight)
            return self._network(self._adapt(own, counts, seed), None)
        tfidf = TfidfTransformer(sublinear_tf=c.sublinear)
        tfidf.fit(sparse.vstack([counts.source, counts.target]))
        parts = ("source", "validation", "target")
        seen = counts._replace(**{p: tfidf.transform(getattr(counts, p)) for p in parts})
        if method in ("nn", "nn_mmd"):
            own = c if method == "nn_mmd" else c.for_method("plain").with_settings(weight=0)
            return self._network(self._adapt(own, seen, seed), tfidf)
        predict = baselines.fit(method, c, seen.source, seen.labels, seen.target)
        return Fitted(lambda x: predict(tfidf.transform(x)))

    def _learner(self, c: Config) -> training.Reusable:
        if c not in self._learners:
            shape = (self.width, (c.first_units, c.second_units), 2)
            self._learners[c] = training.Reusable(
                lambda seed: classifier(*shape, dropout=(c.input_dropout, c.dropout, 0), seed=seed),
                c.penalty(0),
                keras.optimizers.Adagrad(c.learning_rate, 0, 1e-10, weight_decay=c.weight_decay),
                steps_per_execution=15,
                labels="predicted" if c.within_classes else None,
            )
        return self._learners[c]

    def _adapt(self, c: Config, seen: Evidence, seed: int) -> training.Reusable:
        learner = self._learner(c)
        sizes = seen.source.shape[0], seen.target.shape[0]
        x = sparse.vstack([seen.source, seen.target]).astype("float32")
        validation = seen.validation.toarray().astype("float32")

        def validate(epoch: int, logs: dict[str, float]) -> None:
            right = np.choose(seen.validation_labels, learner.probabilities(validation).T)
            logs["source_loss"] = float(-np.log(right + 1e-7).mean())

        if c.rounds:  # the source's validation loss says nothing of what the pseudo-labels teach
            guesses, callbacks = pseudo_labels(seen, c.rounds), []
        else:
            guesses = np.full(sizes[1], -1)
            callbacks = [
                keras.callbacks.LambdaCallback(on_epoch_end=validate),
                keras.callbacks.EarlyStopping(
                    "source_loss", mode="min", patience=c.patience, restore_best_weights=True
                ),
            ]
        labels, domains = np.r_[seen.labels, guesses], np.repeat([0, 1], sizes)
        batches = balanced_batches(x, labels, domains, 2 * BATCH, seed=seed)
        learner.restart(seed, c.weight)
        # One iterator for all epochs: making one takes as long as five updates.
        plan = {"epochs": c.epochs, "steps_per_epoch": len(batches), "callbacks": callbacks}
        learner.model.fit(batches.repeat(), shuffle=False, verbose=0, **plan)
        return learner

    def _network(self, learner: training.Reusable, tfidf: TfidfTransformer | None) -> Fitted:
        def dense(x: Matrix) -> np.ndarray:
            return (tfidf.transform(x) if tfidf else x).toarray().astype("float32")

        def model() -> keras.Model:
            x = counts = keras.Input((self.width,), name="counts")
            if tfidf:
                layer = TfIdf(self.config.sublinear)
                x = layer(counts)
                layer.set_weights([tfidf.idf_])
            return with_preprocessing(counts, x, learner.network)

        return Fitted(
            lambda x: learner.probabilities(dense(x)).argmax(axis=1),
            lambda x: learner.features(dense(x)),
            model,
            learner.penalty.problems(),
        )


def pseudo_labels(seen: Evidence, rounds: int) -> np.ndarray:
    """Model-made labels for the target, with -1 for the rows that stay in doubt.

    A ridge model scores the target. Each round labels a larger share of the highest and lowest
    scores, in the source's proportion of classes, and fits the model again with them. So words
    that only the target domain uses come to count. The model sees each word scaled by how
    unevenly the classes use it, which mutes the words of a topic (Wang and Manning 2012).
    """
    count, positive = seen.target.shape[0], seen.labels.mean()
    guesses = np.full(count, -1)
    for share in np.linspace(0.2, 0.9, rounds + 1):
        x = sparse.vstack([seen.source, seen.target[guesses >= 0]])
        labels = np.r_[seen.labels, guesses[guesses >= 0]]
        telling = np.ptp(MultinomialNB().fit(x > 0, labels).feature_log_prob_, axis=0)
        x, target = (normalize(part.multiply(telling)) for part in (x, seen.target))
        scores = Ridge(alpha=2.0, tol=1e-2).fit(x, labels).predict(target)
        rank = np.argsort(np.argsort(scores, kind="stable")) / count
        sure = [rank < share * (1 - positive), rank >= 1 - share * positive]
        guesses = np.select(sure, [0, 1], -1)
    return guesses
