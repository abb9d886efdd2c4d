"""Numbers whose limits or ties may matter, and ordered categories. Either can go on a grid."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

import pandas as pd

from cmcstats.arrays import weighted_sd
from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.data.support import Support
from cmcstats.display.tables import Table
from cmcstats.display.wording import percent
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.outcome import Outcome
from cmcstats.outliers import winsorize, without_outlier
from cmcstats.regressions.grid import Grid, needs_grid

_TIES_TO_SHOW = 0.0005


@dataclass(frozen=True)
class Limited(Continuous):
    """A number under cross-fitting, whose predictions are all possible values."""

    @property
    def enforced(self) -> Support:
        return self.support

    def settled(self, scores: RobustScores) -> Outcome:
        study = scores.study.observed
        error = weighted_sd(winsorize(scores.residuals[scores.study.seen]), study.weights)
        if not needs_grid(study.y, self.support, error):
            return self
        grid = Grid.of(without_outlier(study.y), self.support, error)
        return Gridded(self.name, self.arm_names, self.support, self.limits, grid=grid)


@dataclass(frozen=True)
class Gridded(Limited):
    """A cost, a count, a rating or a capped score: each person has their own shape."""

    words = replace(Continuous.words, linked_effect="standardised effect")
    options_used: ClassVar[tuple[str, ...]] = ("adaptive",)

    def settings(self, options: Options, n_calibrating: int) -> list[str]:
        return ["on a grid"] if options.adaptive else ["on a grid", "no model of spread"]

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return super().summary_notes(causal, dependence, f"{coverage}, and higher with ties")

    def constant_effect_sentence(self, study: Study, centiles: list[str]) -> str:
        return f"all share one, and 90% of expected effects are {centiles[0]} to {centiles[-1]}."

    def calibration_sentence(self, options: Options) -> str:
        return (
            f"Each person's distribution of the outcome ({self.support}) came from an ordered "
            "probit model of held-out predictions, was conformally recalibrated, and was joined "
            "across the arms by a Gaussian copula."
        )

    def rho_table(self, by_rho: pd.DataFrame, labels: list[str], alpha: float) -> Table:
        table = super().rho_table(by_rho, labels, alpha)
        if (shares := 1 - by_rho["p_positive"] - by_rho["p_negative"]).max() < _TIES_TO_SHOW:
            return table
        rows = [[*row, percent(share)] for row, share in zip(table.rows, shares, strict=True)]
        return replace(table, header=[*table.header, "no change"], rows=rows)


@dataclass(frozen=True)
class Ordered(Gridded):
    """Categories, scored 1, 2, ... in the order of their `levels`."""

    levels: tuple[str, ...] = field(kw_only=True)

    leads_with_chances = True
    has_ratio = False
    words = replace(Gridded.words, effect_axis="Effect on {}, in categories")

    def settled(self, scores: RobustScores) -> Outcome:
        return replace(self, grid=Grid.of(scores.study.observed.y, self.support))

    def facts(self, study: Study) -> dict[str, str]:
        return {"Outcome": f"{self.name} (ordered), scored {self._scores}"}

    @property
    def caution(self) -> str:
        return f"The categories are scored {self._scores}."

    @property
    def _scores(self) -> str:
        return ", ".join(f"{score} = {level}" for score, level in enumerate(self.levels, start=1))

    def rho_table(self, by_rho: pd.DataFrame, labels: list[str], alpha: float) -> Table:
        title = "Expected share of people whom treatment puts in each direction"
        return self.chances_table(
            title, ["lower category", "the same", "higher category"], by_rho, labels
        )

    def summary_notes(self, causal: str, dependence: str, coverage: str) -> list[str]:
        return [
            "Average and expected effects are in categories, and count every step as equal. The "
            "chances of a higher and a lower category do not.",
            f"{causal}. The chances are approximate and also assume {dependence}, which data "
            "cannot check.",
        ]
