"""What a report holds. Its methods and its results both read this, so they cannot disagree."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cmcstats.fitting.censored_fit import CensoredFit, JointCensoredFit
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.analyses.coverage import CoverageReport
from cmcstats.reports.analyses.forest import ForestReport
from cmcstats.reports.analyses.importance import MOST_COVARIATES
from cmcstats.reports.analyses.policy import PolicyReport
from cmcstats.reports.analyses.sensitivity import SensitivityReport
from cmcstats.reports.disclosure import (
    has_small_event_count,
    has_small_exit_count,
    has_small_loss,
)


@dataclass(frozen=True)
class PairAnalyses:
    """One arm against the control. The callables are the results' methods of the same names."""

    fit: MonteCarloFit
    other_scales: Sequence[CensoredFit]
    subgroups: Callable[[list[Any], float], ForestReport]
    sensitivity: Callable[..., SensitivityReport]
    coverage: Callable[..., CoverageReport]


@dataclass(frozen=True)
class Contents:
    """Two arms have one of the `pairs`, whose fit is the `fit` itself.

    Only a censored time has `other_scales` and a `risk_fit`. A `sign` of 1 means that higher
    outcomes are better. It comes with a `policy`.
    """

    fit: MonteCarloFit | JointFit
    pairs: Sequence[PairAnalyses]
    other_scales: Sequence[CensoredFit | JointCensoredFit]
    risk_fit: CensoredFit | JointCensoredFit | None
    alpha: float = 0.05
    groupings: Sequence[Any] = ()
    sign: int | None = None
    policy: Callable[[], PolicyReport] | None = None

    @property
    def pair_fits(self) -> list[MonteCarloFit]:
        return [pair.fit for pair in self.pairs]

    @property
    def has_covariates(self) -> bool:
        return self.fit.study.x.shape[1] > 0

    @property
    def has_people(self) -> bool:
        """Whether the study's own people are analysed one by one. Another population's are not."""
        return self.fit.whom is None

    @property
    def has_variation(self) -> bool:
        return self.has_covariates and self.has_people

    @property
    def has_confounding(self) -> bool:
        """Whether there is a sensitivity analysis for unmeasured confounding."""
        return self.has_people and not self.fit.options.trial

    @property
    def has_curves(self) -> bool:
        return self.risk_fit is not None and not has_small_event_count(self.fit)

    @property
    def has_calibration(self) -> bool:
        """Not where observed shares, or numbers of known outcomes, would reveal a small count."""
        fit = self.fit
        reveals = has_small_event_count(fit) or has_small_exit_count(fit)
        return self.has_people and not (reveals or has_small_loss(fit.study))

    def has_importance(self, fit: MonteCarloFit) -> bool:
        design, _ = fit.marginal
        is_few = len(design.covariates.columns) <= MOST_COVARIATES
        return self.has_variation and fit.variation.found and is_few
