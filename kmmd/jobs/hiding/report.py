"""What `kmmd.hide` found, as a summary and as a page that one can hand to a reviewer."""

import dataclasses
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kmmd.evidence import counts
from kmmd.evidence.report import audit, pages, plots
from kmmd.evidence.report.pages import Section, Table, percent
from kmmd.evidence.rows import Rows
from kmmd.evidence.strata import Stratum
from kmmd.jobs.hiding.assessment import Assessment, Predictions
from kmmd.jobs.hiding.baseline import boosted_trees
from kmmd.jobs.hiding.curve import Curve
from kmmd.jobs.hiding.tasks import Flagging
from kmmd.jobs.hiding.testing import Tested, objective_of
from kmmd.support import anonymity

#: A ratio of selection rates under this is commonly taken as a sign of adverse impact.
FOUR_FIFTHS = 0.8
#: With a class under this share, accuracy says little, and the AUC and the recall lead.
RARE = 0.15
_LISTED = 20
_SHARES = ("accuracy", "recall", "precision", "flagged")
_NOT_COVERED = (
    "It does not cover anyone who sees the raw columns or several rows of one person, groups that "
    "were not named, or rows from another population. A small leak is no guarantee of fairness or "
    "privacy: where few rows are selected, it still allows a large ratio between the groups."
)


class Distribution(NamedTuple):
    """Each group's shares of a model's outputs."""

    what: str
    levels: list[Any]
    shares: dict[Any, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    tested: Tested
    plain: Assessment  # the same network, with nothing hidden but the columns dropped
    baseline: Assessment  # boosted trees, likewise
    curve: Curve | None
    warnings: list[str]

    @classmethod
    def of(cls, tested: Tested, training: Rows, curve: Curve | None, warnings: list[str]) -> Self:
        """It trains the trees, and assesses them and the unhidden network on the test rows."""
        fit, test, classes = tested.fit, tested.test, tested.predictions.classes
        plain, unhidden = tested.predictions, fit.offered[0]
        if unhidden is not fit.chosen:
            plain = Predictions.of(unhidden.build(), test.features, classes, unhidden.flagging)
        if classes:
            learnt = pd.Index(training.labels.names).get_indexer(classes)
            training = training.take(np.flatnonzero(np.isin(training.target, learnt)))
        outputs = boosted_trees(fit.columns, training, test.features, tested.model.random_state)
        if flagging := fit.chosen.flagging:
            threshold = np.quantile(outputs[:, flagging.positive], 1 - tested.model.rate)
            flagging = Flagging(flagging.positive, threshold)
        trees, positive = (
            Predictions(outputs, classes, flagging),
            tested.assessment.outputs.positive,
        )
        others = [Assessment.of(each, test, positive) for each in (plain, trees)]
        return cls(tested, others[0], others[1], curve, warnings)

    @property
    def hidden(self) -> Assessment:
        return self.tested.assessment

    @property
    def objective(self) -> str:
        return objective_of(self.tested.model)

    @property
    def class_shares(self) -> np.ndarray | None:
        test = self.tested.test
        if self.objective == "regression":
            return None
        return np.bincount(test.target, test.sample_weight) / len(test)

    def made_worse(self) -> list[str]:
        """A sentence for each gap that hiding widened beyond chance, and one for a low ratio."""
        hidden, plain, said = self.hidden, self.plain, []
        gaps = {"odds": (plain.odds, hidden.odds), "parity": (plain.parity, hidden.parity)}
        for name, (before, after) in gaps.items():
            if before and after and after.low > before.value:
                said.append(
                    f"Hiding widened the {name} gap from {before.value:.2f} to {after.value:.2f}."
                )
        if hidden.parity_ratio is not None and hidden.parity_ratio < FOUR_FIFTHS:
            said.append(
                f"The parity ratio is {hidden.parity_ratio:.2f}, against {plain.parity_ratio:.2f} "
                f"with no hiding: one group gets {hidden.outputs.positive!r} under four fifths as "
                "often as another."
            )
        return said

    def summary(self) -> str:
        return f"{self._lead()}\n\n{pages.as_text(self._table())}"

    def page(self) -> str:
        cost = "Brackets hold 95% intervals. The leak runs from 0, for chance, to 1. "
        sections = [
            Section("What hiding costs", cost + self._about_gaps(), [self._table()]),
            *self._groups(),
            *self._distributions(),
            *self._curve(),
            Section("What the certificate covers", self._covered()),
        ]
        title = f"Hiding {', '.join(self.tested.model.hidden_)}"
        return pages.render(title, self._lead(), self.warnings, sections)

    @property
    def _measures(self) -> list[str]:
        """The one that fits the task comes first."""
        is_rare = self.class_shares is not None and self.class_shares.min() < RARE
        if self.tested.predictions.flagging:
            order = ["precision", "flagged", "recall", "accuracy"]
        elif self.objective == "ranking" or is_rare:
            order = ["auc", "recall", "accuracy"]
        else:
            order = ["accuracy", "auc", "recall"]
        models = self.hidden, self.plain, self.baseline
        return [name for name in [*order, "r2"] if all(name in each.scores for each in models)]

    def _lead(self) -> str:
        verdict, classes = self.tested.verdict, self.tested.test.within_class
        within = " within each class" if classes else ""
        if not isinstance(classes, bool):
            within = f" within {' and '.join(map(repr, classes))}"
        outcome = {"met": "was met.", "missed": "was missed.", "undecided": "is undecided."}
        said = [f"The target, a leak of at most {self.tested.model.max_leak:g}{within},"]
        said.append(outcome[verdict.verdict])
        if not verdict.is_met:
            said.append(verdict.reason)
        said += self.made_worse()
        measure = self._measures[0]

        def against(other: Assessment) -> str:
            loss = other.scores[measure] - self.hidden.scores[measure]
            size = f"{100 * abs(loss):.1f} points" if measure in _SHARES else f"{abs(loss):.3f}"
            return f"{size} {'under' if loss >= 0 else 'over'}"

        return (
            f"{' '.join(said)} The {plots.MEASURES[measure]} is {against(self.baseline)} that "
            f"of boosted trees with the columns only dropped, and {against(self.plain)} that of "
            "the same network with no hiding."
        )

    def _table(self) -> Table:
        def shown(name: str, value: float) -> str:
            return percent(value) if name in _SHARES else f"{value:.3f}"

        models = self.hidden, self.plain, self.baseline
        rows: list[list[Any]] = [
            [_capital(plots.MEASURES[name]), *(shown(name, m.scores[name]) for m in models)]
            for name in self._measures
        ]
        rows += [
            ["Leak", *(m.leak and audit.interval(m.leak) for m in models)],
            ["Certified leak, at most", f"{self.tested.certificate.leak:.3f}", None, None],
            ["Parity gap", *(m.parity and str(m.parity) for m in models)],
            [
                f"Parity ratio of {self.hidden.outputs.positive}",
                *(m.parity and f"{m.parity_ratio:.2f}" for m in models),
            ],
            ["Odds gap", *(m.odds and str(m.odds) for m in models)],
            ["Score gap", *(m.score_gap and str(m.score_gap) for m in models)],
        ]
        test = self.tested.test
        caption = f"On {len(test):,} test rows, which took no part in training or in any choice."
        if (known := int(test.kept.sum())) < len(test):
            caption += f" The leak and the gaps are for the {known:,} whose group is known."
        if self.class_shares is not None:
            caption += (
                f" Always answering the commonest class scores {percent(self.class_shares.max())}."
            )
        header = ["", "Hidden", "Network, columns dropped", "Boosted trees, columns dropped"]
        return Table(header, [row for row in rows if row[1]], caption)

    def _about_gaps(self) -> str:
        if self.hidden.parity:
            return audit.WHAT_THE_GAPS_ARE
        return "The score gap is the largest difference in groups' shares under a threshold."

    def _groups(self) -> list[Section]:
        rates = audit.by_nuisance(self.hidden.by_group), self.hidden.outputs.positive
        tables = [audit.rates_table(*rates)] if self.hidden.parity else []
        compared = [d for d in self.tested.certificate.comparisons if d.target.group is not None]
        if len(compared) > 1:
            leaks = [(each, counts.largest([each])) for each in compared]
            leaks.sort(key=lambda entry: (-entry[1].low, -entry[1].value))
            rows = [[str(d.target), f"{d.members:,}", audit.interval(leak)] for d, leak in leaks]
            caption = "Each interval holds by itself. The leak above allows for their number."
            if len(rows) > _LISTED:
                caption += f" These are the worst {_LISTED} of {len(rows):,}."
            tables.append(
                Table(["Against all other rows", "Rows", "Leak"], rows[:_LISTED], caption)
            )
        return [Section("Each group", "For the hidden model.", tables)] if tables else []

    def _distributions(self) -> list[Section]:
        if not (strata := self.tested.test.over_all_classes().shown_strata):
            return []
        models = {"Columns only dropped": self.plain, "Hidden": self.hidden}
        panels = {title: self._distribution(each, strata[0]) for title, each in models.items()}
        classes = self.tested.test.within_class
        within = "" if isinstance(classes, bool) else ", within the classes that are compared"
        caption = f"Each group of {strata[0].nuisance}{within}."
        if classes is not True:
            caption += " Where it is hidden, its bars are alike."
        return [Section("Scores before and after", "", [plots.shares(panels, caption)])]

    def _distribution(self, assessment: Assessment, stratum: Stratum) -> Distribution:
        """Over the scores or, for more than two classes, over the predictions."""
        outputs, test = assessment.outputs, self.tested.test
        if outputs.scores is None:
            assert outputs.predicted
            what, names = "predicted class", self.tested.model.classes_.tolist()
            levels = pd.Index(names).get_indexer(outputs.predicted.names)[outputs.predicted.ids]
        else:
            values, levels = np.unique(outputs.scores, return_inverse=True)
            names = [f"{value:.{2 if outputs.predicted else 4}g}" for value in values]
            what = f"chance of {outputs.positive}" if outputs.predicted else "prediction"
        is_compared = test.classes.ids[stratum.rows] >= 0 if test.classes else True
        groups = np.where(is_compared, stratum.groups.ids, -1)
        mass, shares = stratum.mass * is_compared * anonymity.is_shared(groups, stratum.units), {}
        for group in np.argsort(-stratum.totals, kind="stable"):
            rows = stratum.members[group]
            own = np.bincount(levels[stratum.rows[rows]], mass[rows], len(names))
            shares[stratum.groups.names[group]] = own / (own.sum() or 1)
        return Distribution(what, names, shares)

    def _curve(self) -> list[Section]:
        if self.curve is None:
            return []
        table, measure = self.curve.table, self.curve.measure
        rows = [
            [f"{row.max_leak:g}", *(f"{x:.3f}" for x in row[1:4]), row.verdict]
            for row in table.itertuples(index=False)
            if row.max_leak != self.tested.model.max_leak
        ]
        header = [
            "Other targets",
            _capital(plots.MEASURES[measure]),
            "Leak",
            "Certified leak",
            "Verdict",
        ]
        figure = plots.cost_curve(table, measure, self.baseline.scores.get(measure))
        about = (
            "One fit for each target, on the same test rows. If you choose a target by this curve, "
            "certify that model on new rows."
        )
        return [Section("The trade-off", about, [plots.picture(figure, ""), Table(header, rows)])]

    def _covered(self) -> str:
        certificate = self.tested.certificate
        if certificate.continuous:
            return certificate.statement
        gap = "odds" if self.tested.test.classes else "parity"
        bound = (
            "the same bound"
            if round(certificate.gap, 3) == round(certificate.leak, 3)
            else f"{certificate.gap:.3f}"
        )
        return (
            f"With {certificate.confidence:.0%} confidence, nobody who sees a row's code, "
            "prediction or score can exceed the certified leak. The code takes "
            f"{certificate.cells:,} values, and the worst case is {certificate.worst.target}. The "
            f"{gap} gap of any model on the code, at any threshold, is within {bound}. "
            f"{certificate.assumes} {_NOT_COVERED}"
        )


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
