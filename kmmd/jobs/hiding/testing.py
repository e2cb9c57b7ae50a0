"""Fitting an estimator on a job's training rows, and judging it on the test rows."""

from typing import Any, NamedTuple, Self

import numpy as np

from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.rows import Rows
from kmmd.evidence.verdict import CONSTANT, Verdict, unjudged, worst
from kmmd.frames import schema
from kmmd.jobs.hiding.assessment import Assessment, Predictions
from kmmd.jobs.hiding.fitting import Fit
from kmmd.jobs.workflow.reading import Layout

CONFIDENCE = 0.95


class Tested(NamedTuple):
    model: Any
    fit: Fit
    test: Rows  # with the columns' matrix as their features
    predictions: Predictions
    assessment: Assessment
    certificate: Certificate
    verdict: Verdict

    @classmethod
    def of(cls, model: Any, training: Rows, test: Rows, layout: Layout) -> Self:
        """It fits `model`."""
        training, test = (rows.compared_within(model.within_class) for rows in (training, test))
        if not test.strata:
            where = " within a class that is compared" if test.classes else ""
            raise ValueError(f"The test rows must hold two groups{where}, to show any leak.")
        fit = model.fit_rows(training, layout)
        test = test.replace(features=schema.as_matrix(fit.columns, test.features))
        predictions = Predictions.of(
            fit.network, test.features, classes_of(model), fit.chosen.flagging
        )
        positive = predictions.favourable_class(test, getattr(model, "positive", None))
        assessment = Assessment.of(predictions, test, positive)
        certificate = Certificate.of(predictions.cells, test, test.strata, CONFIDENCE)
        verdicts = [CONSTANT] if assessment.is_constant(objective_of(model)) else []
        verdicts += [*unjudged(test.unjudged(training)), assessment.judge(model.max_leak, test)]
        return cls(model, fit, test, predictions, assessment, certificate, worst(verdicts))

    @property
    def measure(self) -> str:
        """The key of the score that the model was chosen by."""
        by_objective = {"accuracy": "accuracy", "ranking": "auc", "regression": "r2"}
        return "precision" if self.fit.chosen.flagging else by_objective[objective_of(self.model)]

    def on_curve(self) -> dict[str, Any]:
        assert self.assessment.leak
        return {
            "max_leak": self.model.max_leak,
            "score": self.assessment.scores.get(self.measure, np.nan),
            "leak": self.assessment.leak.value,
            "certified_leak": self.certificate.leak,
            "verdict": self.verdict.verdict,
        }


def objective_of(model: Any) -> str:
    return getattr(model, "objective", "regression").strip().lower()


def classes_of(model: Any) -> list[Any] | None:
    return model.classes_.tolist() if hasattr(model, "classes_") else None
