"""Training a user's model for one trial."""

from collections.abc import Callable, Mapping
from typing import Any

import keras

from kmmd import estimators
from kmmd.layers import MMDRegularization
from kmmd.support import checks
from kmmd.training import datasets
from kmmd.training.penalty import penalties
from kmmd.tuning import data
from kmmd.tuning.data import SearchRows
from kmmd.tuning.problem import penalty_for

#: What `cardinality` gives for a data set that repeats without end.
_ENDLESS = -1


class Trainer:
    """Builds and trains the user's model for a trial."""

    def __init__(
        self,
        build: Callable[[MMDRegularization], keras.Model],
        train: Any,
        epochs: int,
        batch_size: int,
        estimator: estimators.Estimator,
        *,
        with_labels: bool,
        is_gaussian: bool = False,
    ) -> None:
        self.build = build
        self.epochs = checks.count("epochs", epochs)
        self.batch_size = batch_size
        self.estimator, self.is_gaussian = estimator, is_gaussian
        self.dataset = train if datasets.is_dataset(train) else None
        if self.dataset is not None and int(train.cardinality()) == _ENDLESS:
            raise ValueError("`train` must end after an epoch. Received: an endless data set")
        self.rows = SearchRows.of(
            "train", train if self.dataset is None else train.take(50), with_labels=with_labels
        )

    def model(self, values: Mapping[str, float], seed: int) -> keras.Model:
        keras.utils.set_random_seed(seed)
        penalty = penalty_for(values, self.is_gaussian, estimator=self.estimator)
        model = self.build(penalty)
        if not isinstance(model, keras.Model) or penalty not in penalties(model):
            raise ValueError("`build` must return a model that holds the penalty it was given.")
        return model

    def fit(
        self,
        values: Mapping[str, float],
        share: float,
        seed: int,
        teacher: keras.Model | None = None,
    ) -> keras.Model:
        """With a `teacher`, on its labels for the unlabelled rows and on no others."""
        model, rows = self.model(values, seed), self.rows
        options: dict[str, Any] = {"epochs": max(1, round(share * self.epochs)), "verbose": 0}
        if self.dataset is None and rows.labelled.all():
            model.fit(rows.inputs(), rows.y, self.batch_size, **options)
            return model
        batches = rows.as_batches(self.batch_size, seed) if self.dataset is None else self.dataset
        if teacher:
            steps = int(batches.cardinality())
            options["steps_per_epoch"] = steps if steps > 0 else sum(1 for _ in batches)
            batches = data.reversed_batches(batches, teacher)
        model.fit(batches, shuffle=False, **options)
        return model
