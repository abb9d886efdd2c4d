"""A fit's averages, for other people than the study's own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd

from cmcstats.display.reports import write_document
from cmcstats.display.tables import Summary
from cmcstats.errors import CMCError, check_alpha, check_choice
from cmcstats.fitting.censored_fit import CensoredFit, JointCensoredFit
from cmcstats.fitting.montecarlo import MonteCarloFit
from cmcstats.nuisance.scores.estimands import ESTIMANDS, Population
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.paper.write_up import WriteUp
from cmcstats.validation.population import Whom
from cmcstats.validation.target import Target

_WITHIN = {
    "ATT": ("the treated", "by their odds of treatment"),
    "ATC": ("the controls", "by their odds of being a control"),
    "ATO": ("the overlap population", "by how likely they were to be in either arm"),
}
_OF_ROWS = (
    "The study's people were weighted by their cross-fitted odds of being in the target, tilted to "
    "match its mean covariates and predictions. Standard errors allow for both samples."
)
_OF_MEANS = (
    "The study's people were weighted by entropy balancing, to match the target's published means, "
    "which were taken as exact."
)
# These come from the weighted scores.
_AVERAGES = (
    *("means", "odds_ratio", "hazard_ratio", "subgroups", "curves"),
    *("adjusted_pvalues", "pvalue", "trend", "plot"),
)
_OF_THE_FIT = ("model", "nobs", "levels", "scale")
# One person's effect is the same, whichever population they are counted in.
_OF_PEOPLE = (
    *("predict", "get_prediction", "interval", "quantile", "ecdf", "explain", "prob_best"),
    *("plot_curves", "plot_distribution"),
)


def for_population(results: Any, population: Any) -> "PopulationResults":
    """`results` are any of `cmc`'s."""
    by_scale = results._by_scale
    fits = {scale: each._fit for scale, each in by_scale.items()}
    first = results._fit
    if first.options.is_split:
        raise CMCError("with_population() needs the default folds, and not folds='split'.")
    if isinstance(population, str):
        check_choice("population", population, _WITHIN)
        if not isinstance(first, MonteCarloFit):
            raise CMCError(f"The {population} is for two arms. Pick them first, with contrast().")
        name, how = _WITHIN[population]
        whom = Whom(f"Results are for {name}, with people weighted {how}.", is_outside=False)
        estimand = ESTIMANDS[population]
        by_repeat = [estimand(each.study, each.propensity) for each in first.scores.repeats]
    else:
        if isinstance(population, Mapping | pd.Series):
            target = Target.of_means(first, dict(population))
        else:
            target = Target.of_rows(list(fits.values()), population)
        name = target.name
        method = _OF_MEANS if target.n_people is None else _OF_ROWS
        whom = Whom(method, True, target.n_people, target.n_unsupported, target.n_left_out)
        by_repeat = [target.population] * len(first.scores.repeats)
    weighted = {scale: _weighted(fit, by_repeat, name) for scale, fit in fits.items()}
    if isinstance(first, CensoredFit | JointCensoredFit):
        over_time = replace(first.over_time, scores=weighted["risk"].pooled)
        weighted = {scale: replace(fit, over_time=over_time) for scale, fit in weighted.items()}
    return PopulationResults(results, results._with_fits(weighted), whom)


def _weighted(fit: Any, by_repeat: list[Population], name: str) -> Any:
    pairs = zip(fit.pooled.repeats, by_repeat, strict=True)
    repeats = [scores.for_population(population) for scores, population in pairs]
    return replace(fit, pooled=replace(fit.pooled, repeats=repeats), whom=name)


class PopulationResults:
    """A fit whose averages are for another population, from `with_population`.

    `params`, `bse`, `pvalues`, `conf_int`, `means`, the ratios, `curves`, `subgroups`,
    `balance`, `summary` and `report` are for that population, whose effect is the row ``"ATE"``.
    Predictions for one person are the fit's own.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 600), estimator="linear")
    >>> treated = res.with_population("ATT")
    >>> bool(abs(treated.params["ATE"] - res.params["ATT"]) < 1e-12)
    True
    >>> bool(res.with_population({"x0": 0.5}).params["ATE"] > res.params["ATE"])
    True
    """

    def __init__(self, original: Any, weighted: Any, whom: Whom) -> None:
        self._original = original
        self._weighted = weighted
        self._whom = whom

    @property
    def params(self) -> pd.Series:
        """The average effect in the population. Several arms have each against the control."""
        return self._weighted.params

    @property
    def bse(self) -> pd.Series:
        """Its standard error."""
        return self._weighted.bse

    @property
    def pvalues(self) -> pd.Series:
        """Its two-sided p-value."""
        return self._weighted.pvalues

    def conf_int(self, alpha: float = 0.05, **options: Any) -> pd.DataFrame:
        """Its confidence interval, in columns 0 and 1."""
        return self._weighted.conf_int(alpha, **options)

    def ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """The treated over the control mean in the population."""
        return self._weighted.ratio(alpha)

    def risk_ratio(self, alpha: float = 0.05) -> pd.DataFrame:
        """`ratio`, for a binary outcome."""
        return self._weighted.risk_ratio(alpha)

    def balance(self) -> BalanceReport:
        """Table 1, and each arm's means once it is weighted for the population."""
        return BalanceReport(self._weighted._fit)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The population's effect, and how far the study is from it."""
        check_alpha(alpha)
        return self._whom.summary(self._weighted._fit, alpha)

    def report(
        self,
        path: str | PathLike[str],
        alpha: float = 0.05,
        *,
        subgroups: Any = None,
        prefer: str | None = None,
        title: str | None = None,
    ) -> None:
        """Write the population's averages as in `CMCResults.report`.

        `prefer` only names the sides of the forest plot. There is no rule or sensitivity analysis.
        """
        write_document(path, partial(self._write_up(alpha, subgroups, prefer).document, title))

    def methods_text(self) -> str:
        """The report's methods."""
        return self._write_up().methods_text()

    def with_scale(self, scale: str) -> "PopulationResults":
        """For a censored time: the same population, on the other scale."""
        original, weighted = (each.with_scale(scale) for each in (self._original, self._weighted))
        return PopulationResults(original, weighted, self._whom)

    def contrast(self, treated: Any, control: Any = None) -> "PopulationResults":
        """For several arms: two of them, in the same population."""
        original = self._original.contrast(treated, control)
        return PopulationResults(original, self._weighted.contrast(treated, control), self._whom)

    def with_population(self, population: Any) -> "PopulationResults":
        """The same fit for yet another population."""
        return self._original.with_population(population)

    def __getattr__(self, name: str) -> Any:
        if name in _AVERAGES or name in _OF_THE_FIT:
            return getattr(self._weighted, name)
        if name in _OF_PEOPLE:
            return getattr(self._original, name)
        hint = ""
        if not name.startswith("_") and hasattr(type(self._original), name):
            hint = " It is about the study's own people, so call it on the original results."
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.{hint}")

    def __repr__(self) -> str:
        fit = self._weighted._fit
        return f"<PopulationResults: {self.model.formula}, for {fit.whom}; see .summary()>"

    def _write_up(self, *options: Any) -> WriteUp:
        weighted = self._weighted
        return WriteUp(weighted._contents(*options), self._whom.for_report(weighted._fit))
