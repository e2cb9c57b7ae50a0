"""What a job hands back."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kmmd.evidence.report import pages
from kmmd.evidence.verdict import Verdict
from kmmd.frames import writing
from kmmd.jobs.workflow import folder as folders
from kmmd.jobs.workflow import population, stored
from kmmd.jobs.workflow.estimator import Estimator, Stored
from kmmd.support import files
from kmmd.support.version import FORMAT, __version__


class Result(Stored):
    """A fitted estimator, and the evidence on it. It holds no row of the data.

    It prints as a summary, and a notebook displays it as a page.

    Args:
        command: The job that makes it, such as "hide".
        summary, page: What was found, as text and as HTML.
        expected: The features of rows like those that the model will be used on. Only a summary of
            them is kept, for `kmmd.check`.

    Attributes:
        model: The fitted estimator.
        metrics (dict): All figures, as in `metrics.json`.
        verdict (str | None): `"met"`, `"missed"` or `"undecided"`, on the test rows. It is None
            for a job that has no target.
        reason (str | None): Why, in plain words.
    """

    __module__ = "kmmd"

    def __init__(
        self,
        command: str,
        model: Estimator,
        verdict: Verdict | None,
        metrics: dict[str, Any],
        summary: str,
        page: str,
        expected: pd.DataFrame,
    ) -> None:
        self.command, self.model, self.summary, self.page = command, model, summary, page
        judged = {} if verdict is None else verdict_keys(verdict)
        self.metrics = {"format": FORMAT, **judged, **metrics, "version": __version__}
        self.verdict, self.reason = judged.get("verdict"), judged.get("reason")
        matrix = population.sample(model.columns_, expected)
        self.population = population.summarise(model.columns_, matrix)
        self.metrics |= _predictions(model, matrix)

    def save(self, folder: files.PathLike, *, overwrite: bool = False) -> None:
        """Write the model, `metrics.json` and `report.html`. `kmmd.load` opens the folder.

        Args:
            folder: It may hold other files, and an earlier result that has not been changed.
            overwrite: Replace a result's files even if they were changed, or are another's.
                No part of the old result stays.

        Raises:
            FileExistsError: If a file there would be lost that this job did not write.
            ValueError: On the JAX backend, for a model that takes text.
        """
        folder = files.local_path(folder)
        outputs = folders.output_files(self.command, folder, overwrite)
        outputs.check()
        with files.reserved(folder), outputs.writing(folder) as staged:
            folders.write_model(staged, self.model)
            stored.write(staged / "population.npz", self.population)
            files.write_json(staged / "metrics.json", self.metrics)
            if rows := self.metrics.get("to_label"):
                writing.write(staged / "to_label.csv", pa.table({"row": rows}))
            (staged / "report.html").write_text(self.page, "utf-8")

    def __repr__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        return pages.framed(self.page)


def _predictions(model: Any, matrix: np.ndarray) -> dict[str, Any]:
    """What the model says of the expected rows, which `kmmd.check` shows beside new ones."""
    if not hasattr(model, "score"):
        return {"predictions": {}}
    (predicted,) = model.some_columns(matrix, ["prediction"])
    if not hasattr(model, "classes_"):
        return {"predictions": {}, "mean_prediction": float(predicted.mean())}
    return {
        "predictions": {str(name): float(np.mean(predicted == name)) for name in model.classes_}
    }


def verdict_keys(verdict: Verdict) -> dict[str, Any]:
    """A verdict as `metrics.json` has it."""
    return {
        "verdict": verdict.verdict,
        "reason": verdict.reason,
        "rows_needed": verdict.rows_needed,
        "target_met": verdict.is_met,
    }
