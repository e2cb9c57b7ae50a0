"""What `kmmd.hide` hands back."""

import functools
from typing import Any

import pandas as pd

from kmmd.evidence import auditing, counted_rows
from kmmd.evidence.report.audit import Audit
from kmmd.jobs.hiding.curve import Curve
from kmmd.jobs.hiding.report import Report
from kmmd.jobs.workflow.result import Result


class HideResult(Result):
    """A `Result` with the evidence that a discrete code allows.

    Args:
        report: What `kmmd.hide` found.

    Attributes:
        certificate (Certificate): The bound on every attacker.
    """

    __module__ = "kmmd"
    _made_on_demand = ("audit",)

    def __init__(self, report: Report, metrics: dict[str, Any], expected: pd.DataFrame) -> None:
        tested, texts = report.tested, (report.summary(), report.page())
        super().__init__("hide", tested.model, tested.verdict, metrics, *texts, expected)
        self.certificate, self._curve = tested.certificate, report.curve and vars(report.curve)
        assert tested.assessment.leak and tested.predictions.codes is not None
        self._leak = tested.assessment.leak
        self._counts = counted_rows.count(tested.predictions.codes, tested.test)

    @property
    def curve(self) -> Curve | None:
        """The cost at other targets, if it was asked for."""
        return Curve(**self._curve) if self._curve else None

    @functools.cached_property
    def audit(self) -> Audit | None:
        """The full audit of the code on the test rows, made when it is first read.

        It leaves out the groups of under 8 rows, and is None if no two others remain.
        """
        if not self._counts:
            return None
        return auditing.of_counts(self._counts, self._leak, self.certificate)
