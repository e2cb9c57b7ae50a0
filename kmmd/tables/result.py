"""What `kmmd.hide` found on the test rows."""

import functools
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from kmmd.backend import backend
from kmmd.evidence import arrays, assessment, features
from kmmd.evidence.assessment import Assessment
from kmmd.evidence.audit import auditing
from kmmd.evidence.audit.attack import Options
from kmmd.evidence.audit.result import Audit
from kmmd.evidence.certificate.bound import Certificate
from kmmd.evidence.outputs import Outputs
from kmmd.frames import schema
from kmmd.report import audit as audit_report
from kmmd.report import pages
from kmmd.report.hiding import Distribution, Report
from kmmd.support import files
from kmmd.support.version import FORMAT, __version__
from kmmd.tables import network, saving, scoring
from kmmd.tables.curve import Curve
from kmmd.tables.given import Given
from kmmd.tables.holdout import TestRows


class HideResult:
    """A fitted estimator, and the evidence on it. It prints as a summary.

    Attributes:
        model (InvariantClassifier | InvariantRegressor): The estimator.
        verdict (str): `"met"`, `"missed"` or `"undecided"`, on the test rows.
        metrics (dict): All figures, as in `metrics.json`.
        certificate (Certificate): The bound on every attacker.
        curve (Curve | None): The cost at other targets, if it was asked for.
    """

    def __init__(
        self,
        model: Any,
        training: Given,
        test: TestRows,
        curve: Curve | None,
        warnings: list[str],
        start: float,
    ) -> None:
        self.model, self.curve, self._test = model, curve, test
        matrix = schema.as_matrix(model.columns_, test.features)
        nets = model.model_.get_layer("network"), model.unhidden_
        codes = [network.codes_of(net, matrix) for net in nets]
        outputs = [*map(network.outputs_of, nets, codes)]
        hidden, plain = (scoring.assess(*each, test) for each in zip(outputs, codes, strict=True))
        trees = scoring.boosted_trees(model, training, test, model.random_state)
        self._codes, judged = codes[0], test.judged
        self.certificate = Certificate.of(
            arrays.distinct_rows(codes[0]), judged, judged.strata, 0.95
        )
        verdict = scoring.verdict_on(model, hidden, outputs[0], test)
        self.verdict = verdict.outcome
        objective = getattr(model, "objective", "regression")
        shares = test.classes and np.bincount(test.classes.ids, judged.mass) / judged.mass.sum()
        if objective == "accuracy" and not np.ptp(outputs[0].argmax(axis=1)):
            warnings = [*warnings, _ONE_CLASS]
        self._report = Report(
            hidden_columns=model.hidden_,
            max_leak=model.max_leak,
            objective=objective,
            judged=judged,
            verdict=verdict,
            certificate=self.certificate,
            hidden=hidden,
            plain=plain,
            baseline=scoring.assess(trees, None, test),
            class_shares=shares,
            before=self._distribution(outputs[1]),
            after=self._distribution(outputs[0]),
            curve=(curve.table, curve.measure) if curve else None,
            warnings=warnings,
        )
        rows = {"training": len(training.y), "test": len(test.y)}
        self.metrics = {**self._metrics(), "rows": rows, "seconds": round(time.monotonic() - start)}

    @functools.cached_property
    def audit(self) -> Audit:
        """The full audit of the code on the test rows, made when it is first read."""
        table = features.read("codes", self._codes)
        return auditing.of_rows(table, self._test.judged, Outputs(), Options())

    def save(self, folder: files.PathLike) -> None:
        """Write the model, `metrics.json` and `report.html`. `kmmd.load` opens the folder.

        Args:
            folder: It may hold other files, and an earlier result that has not been changed.

        Raises:
            FileExistsError: If a file there would be lost that `hide` did not write.
            ValueError: On the JAX backend, whose models take no text.
        """
        backend.require_tensorflow(ValueError("Saving a result needs KERAS_BACKEND=tensorflow."))
        predictor = network.Predictor(self.model.model_, self.model.columns_)
        saved = saving.Saved(predictor, getattr(self.model, "classes_", None))
        results = saving.results(Path(folder))
        results.check()
        with files.reserved(Path(folder)), results.writing() as scratch:
            saving.write(scratch[0].parent, saved)
            files.write_json(scratch[0].with_name("metrics.json"), self.metrics)
            scratch[0].with_name("report.html").write_text(self._report.page(), "utf-8")

    def __repr__(self) -> str:
        return self._report.summary()

    def _repr_html_(self) -> str:
        return pages.framed(self._report.page())

    def _distribution(self, outputs: np.ndarray) -> Distribution:
        """Over the scores or, for more than two classes, over the predictions."""
        test = self._test
        if test.classes and outputs.shape[1] > 2:
            names, levels = test.classes.names[: outputs.shape[1]], outputs.argmax(axis=1)
            what = "predicted class"
        else:
            column = scoring.positive_class(test, 2) if test.classes else 0
            values, levels = np.unique(outputs[:, column], return_inverse=True)
            names = [f"{value:.2g}" if test.classes else f"{value:.4g}" for value in values]
            what = f"chance of {test.classes.names[column]}" if test.classes else "prediction"
        return Distribution(
            what, names, assessment.shares_by_group(levels, test.judged, len(names))
        )

    def _metrics(self) -> dict[str, Any]:
        report, model = self._report, self.model
        hidden, shares = report.hidden, report.class_shares
        assert hidden.leak and report.plain.leak
        plain = {f"plain_{name}": value for name, value in _figures(report.plain).items()}
        return {
            "format": FORMAT,
            "verdict": report.verdict.outcome,
            "reason": report.verdict.reason,
            "rows_needed": report.verdict.rows_needed,
            "target_met": report.verdict.passes,
            **_figures(hidden),
            **plain,
            "baseline": _figures(report.baseline),
            "majority_accuracy": None if shares is None else float(shares.max()),
            "leak": hidden.leak.value,
            "leak_interval": [hidden.leak.low, hidden.leak.high],
            "parity_interval": hidden.parity and list(hidden.parity[1:]),
            "plain_leak": report.plain.leak.value,
            "certified_leak": self.certificate.leak,
            "certified_gap": self.certificate.gap,
            "by_group": {
                str(t.index.name): audit_report.by_group_record(t) for t in hidden.by_group
            },
            "curve": self.curve and self.curve.table.replace(np.nan, None).to_dict("records"),
            "max_leak": model.max_leak,
            "objective": report.objective,
            "validation_leak": model.leak_ if math.isfinite(model.leak_) else None,
            "weight": model.weight_,
            "hidden": model.hidden_,
            "within_class": model.within_class,
            "weighted": self.certificate.weighted,
            "units": self.certificate.units,
            "seed": model.random_state,
            "warnings": report.warnings,
            "version": __version__,
        }


_ONE_CLASS = (
    "The model predicts one class for every row, so its accuracy is that of guessing. Its scores "
    "may still rank well: for a rare class, use the objective ranking."
)


def _figures(found: Assessment) -> dict[str, float | None]:
    gaps = {"parity_gap": found.parity, "odds_gap": found.odds, "score_gap": found.score_gap}
    values = {name: gap and gap.value for name, gap in gaps.items()}
    return {**found.scores, **values, "parity_ratio": found.parity_ratio}
