"""The result of `validate`: its verdict, its numbers, its pictures and its report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike

import numpy as np
import pandas as pd

from cmcstats.data.study import ARMS
from cmcstats.display import figures
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.reports import write_document
from cmcstats.display.tables import Report, Row, Table
from cmcstats.display.wording import Units, level
from cmcstats.errors import CMCError
from cmcstats.estimation.estimates import Estimate
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.text.extrapolated import cautions
from cmcstats.sharing.saved import Levels, Numbers
from cmcstats.validation import plots, verdict
from cmcstats.validation.case_mix import case_mix_frame, case_mix_table
from cmcstats.validation.measures import Judged
from cmcstats.validation.write_up import Account

_ESTIMATE = ["estimate", "ci_lower", "ci_upper", "std_err"]
_EFFECT = {
    "predicted": "Predicted, on average",
    "observed": "Observed",
    "gap": "Observed less predicted",
    "slope": "Slope (1 is ideal)",
    "AUTOC": "Ranking: AUTOC (0 is useless)",
}
_DIFFERENCES = "predicted", "observed", "gap", "AUTOC"
_IN_FRAME = "predicted", "observed", "slope", "AUTOC"
_OF_ARMS = {
    "observed_over_expected": "Observed over expected",
    "bias": "Bias: predicted less observed",
    "slope": "Slope (1 is ideal)",
    "c": "C statistic",
    "brier": "Brier score",
    "r2": "R squared",
    "coverage": "Coverage of {} intervals",
}
_PRINTED_THRESHOLDS = slice(0, None, 5)


@dataclass(frozen=True)
class Origin:
    """The study that a model came from: a `sentence` on it, and its `inputs`.

    A saved model has a `checksum`, and the fingerprints of the `cohorts` that made it.
    """

    sentence: str
    inputs: dict[str, Numbers | Levels]
    checksum: str | None = None
    cohorts: list[str] = field(default_factory=list)


class ValidationReport(Report):
    """How a model's predictions fare in other people, from `validate`.

    Attributes
    ----------
    verdict : str
        In brief, whether the predicted effects hold.
    frame : DataFrame
        The effect, with rows `predicted`, `observed`, `slope` and `AUTOC`, and columns `estimate`,
        `ci_lower`, `ci_upper` and `std_err`. Several arms have those rows for each.
    arms : DataFrame
        The same columns by arm and measure, for the outcome if everyone got that arm. Risks have
        `observed_over_expected`, `slope`, `c` and `brier`. Other outcomes have `bias`, `slope`,
        `r2` and the `coverage` of their prediction intervals.
    quarters : DataFrame
        The observed effect by quarter of the `predicted` one.
    decision_curve : DataFrame or None
        With `prefer`, by threshold: the net benefit of the model's `rule` with its interval, that
        of treating `everyone`, and the rule's `share_treated`.
    case_mix : DataFrame
        Each input's mean or share in the model's `study` and in the `new` people.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> here, there = (datasets.simulate("nie_wager_b", 600, random_state=s) for s in (0, 1))
    >>> res = cmc("y ~ x0 + x1 | w", here, estimator="linear")
    >>> check = res.validate(there, trial=True, repeats=1)
    >>> list(check.frame.index)
    ['predicted', 'observed', 'slope', 'AUTOC']
    """

    def __init__(
        self,
        judged: Judged,
        origin: Origin,
        covariates: pd.DataFrame,
        sign: int | None,
        alpha: float,
        unlikeness: Sequence[str] = (),
    ) -> None:
        view = judged.view
        fit = judged.fit
        outcome = view.outcome
        is_external = judged.folds is None
        pairs = view.against_control
        codes = range(len(outcome.arm_names))
        labels = list(ARMS) if len(pairs) == 1 else view.levels
        self._outcome = outcome
        self._alpha = alpha
        self._units = units_of(fit)
        in_units = ", in points" * self._units.is_risk
        self._checksum = origin.checksum

        effects = [judged.effect(pair, sign or 1) for pair in pairs]
        for each in () if is_external else effects:
            del each["gap"]  # It is 0 by design.
        by_arm = [judged.arm(arm, alpha) for arm in codes]
        self._quarters = [judged.by_quarter(pair, alpha) for pair in pairs]
        columns = ["predicted", "estimate", "ci_lower", "ci_upper"]
        self._curves = [pd.DataFrame(judged.curve(arm, alpha).T, columns=columns) for arm in codes]
        frames = [self._frame({name: each[name] for name in _IN_FRAME}) for each in effects]
        self.frame = _stacked(frames, labels[1:])
        self.arms = _stacked(list(map(self._frame, by_arm)), labels)
        self.quarters = _stacked([each.set_index("quarter") for each in self._quarters], labels[1:])
        self.decision_curve = None if sign is None else judged.decision_curve(sign, alpha)
        self.case_mix = case_mix_frame(origin.inputs, covariates)
        self.verdict = verdict.headline(effects, alpha, is_external=is_external)

        kind = "a randomised trial" if fit.options.trial else "an observational study"
        tested = f"It was validated on {len(fit.study):,} other people, in {kind}."
        faults = verdict.arms_faults(by_arm, outcome, alpha)
        self._for_card = " ".join([tested, self.verdict.replace("these people", "them"), *faults])

        findings = []
        for (_, arm), each in zip(pairs, effects, strict=True):
            sentences = [f"For {outcome.arm_names[arm]}:" * (len(pairs) > 1)]
            sentences.append(verdict.on_average(each, outcome, alpha) if is_external else "")
            sentences.append(verdict.on_slope(each["slope"], alpha))
            findings.append(" ".join(filter(None, sentences)))
        what = "outcomes" if outcome.has_intervals else "risks"
        findings.append(" ".join(faults) or f"No clear fault was found in the predicted {what}.")
        presenter = presenter_for(outcome)
        self._account = Account.of(fit, origin.sentence, alpha, is_external=is_external)
        self._tables = {
            "effects": self._table(
                f"The effect{in_units}", _EFFECT, outcome.arm_names[1:], effects
            ),
            "arms": self._table("Each arm's outcome", _OF_ARMS, outcome.arm_names, by_arm),
            "decisions": self._decision_table(),
        }
        if is_external:
            self._tables["case mix"] = case_mix_table(self.case_mix, view.label, len(covariates))
        notes = [
            f"{self._account.people} Contrast: {presenter.contrast}. {causal_assumptions(fit)}.",
            "" if sign is None else presenter.preference(sign),
            presenter.caution,
        ]
        lead = [self.verdict, *unlikeness, *findings, *cautions(fit)]
        title = f"{'External' if is_external else 'Internal'} validation: {outcome.name}"
        super().__init__(title, list(self._tables.values()), notes, lead)

    def plot(self, ax: Axes | None = None) -> Figure:
        """The calibration of each arm and of the effect, and any decision curve, side by side."""
        panels = [self.plot_calibration, self.plot_benefit]
        panels += [self.plot_decision_curve] * (self.decision_curve is not None)
        places = figures.panels(ax, 1, len(panels), (4.8 * len(panels), 4.4))
        return [draw(place) for draw, place in zip(panels, places, strict=True)][-1]

    def plot_calibration(self, ax: Axes | None = None) -> Figure:
        """A smooth curve of observed against predicted outcomes, for each arm."""
        return plots.calibration(self._curves, self._outcome, ax)

    def plot_benefit(self, ax: Axes | None = None) -> Figure:
        """Observed against predicted effects, by quarter of the latter."""
        return plots.benefit(self._quarters, self._outcome, ax)

    def plot_decision_curve(self, ax: Axes | None = None) -> Figure:
        """The net benefit of following the model, beside treating everyone or nobody."""
        if self.decision_curve is None:
            raise CMCError("A decision curve needs validate(prefer=), to say what is a benefit.")
        return plots.decision_curve(self.decision_curve, self._outcome, ax)

    def report(self, path: str | PathLike[str]) -> None:
        """Write it up for TRIPOD+AI, as ``.html`` or ``.docx``. Small counts are masked."""
        pictures = {"arms": self.plot_calibration, "effects": self.plot_benefit}
        if self.decision_curve is not None:
            pictures["decisions"] = self.plot_decision_curve
        write_document(path, lambda: self._account.document(self, self._tables, pictures))

    def _frame(self, measures: dict[str, Estimate]) -> pd.DataFrame:
        rows = [
            [each.value, *self._ends(name, each), each.std_err] for name, each in measures.items()
        ]
        return pd.DataFrame(rows, pd.Index(list(measures), name="measure"), _ESTIMATE)

    def _ends(self, name: str, estimate: Estimate) -> tuple[float, float]:
        """A ratio's interval is even on the log scale."""
        if name != "observed_over_expected":
            return estimate.interval(self._alpha)
        if not estimate.value:
            return 0.0, np.nan
        ends = Estimate(0.0, estimate.std_err / estimate.value, estimate.df).interval(self._alpha)
        lower, upper = estimate.value * np.exp(np.clip(ends, -50, 50))
        return lower, upper

    def _table(
        self, title: str, names: dict[str, str], arms: tuple, by_arm: list[dict[str, Estimate]]
    ) -> Table:
        rows: list[Row] = []
        for name in (name for name in names if name in by_arm[0]):
            units = self._units
            if name not in _DIFFERENCES:
                units = Units(30 * np.fmin.reduce([each[name].std_err for each in by_arm]), False)
            cells = [
                units.effect(each[name].value, *self._ends(name, each[name])) for each in by_arm
            ]
            if name == "predicted":
                cells = [units.number(each[name].value) for each in by_arm]
            if any(cells):
                rows.append([names[name].format(level(self._alpha)), *cells])
        return Table(f"{title}, with {level(self._alpha)} confidence intervals", ["", *arms], rows)

    def _decision_table(self) -> Table:
        header = ["Threshold", "share treated", "follow the model", "treat everyone"]
        if self.decision_curve is None:
            return Table("", header, [])
        curve = self.decision_curve.iloc[_PRINTED_THRESHOLDS]
        units = self._units
        rows = [
            [
                f"{threshold * (100 if units.is_risk else 1):.6g}",
                f"{row['share_treated']:.0%}",
                units.effect(row["rule"], row["ci_lower"], row["ci_upper"]),
                units.number(row["everyone"]),
            ]
            for threshold, row in curve.iterrows()
        ]
        note = "Threshold: the least benefit worth treating for. Treating nobody gives 0."
        return Table("Net benefit" + ", in points" * units.is_risk, header, rows, note=note)


def _stacked(frames: list[pd.DataFrame], labels: list) -> pd.DataFrame:
    return frames[0] if len(frames) == 1 else pd.concat(frames, keys=labels, names=["arm"])
