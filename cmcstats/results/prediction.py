"""The predictive distributions of some people."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats
from cmcstats.data.read.rows import Rows
from cmcstats.data.study import ARMS, Study
from cmcstats.distributions.basic import Distribution
from cmcstats.errors import (
    CMCError,
    check_alpha,
    check_gamma,
    check_rho,
    refuse_gamma_in_trial,
)
from cmcstats.estimation.confounding import MOST_GAMMA
from cmcstats.heads.system import Forecast, Observed, System
from cmcstats.model.pair_model import PairModel
from cmcstats.model.uncertainty import BOUNDS_ALPHA, Uncertainty
from cmcstats.outcomes import Outcome
from cmcstats.results.distributions import Distributions

# The factors on the tails are rounded up to powers of gamma, in steps of one over this.
_STEPS = 8


class Compared(Protocol):
    """A fit or a model of two arms."""

    @property
    def outcome(self) -> Outcome: ...

    @property
    def comparison(self) -> PairModel: ...

    @property
    def is_trial(self) -> bool: ...


@dataclass(frozen=True, repr=False, eq=False)
class Prediction(Distributions):
    """Each person's distribution of an effect or a potential outcome, from `get_prediction`.

    Every result has the caller's index, with NaN for rows that could not be predicted. No method
    fits or calls a model. A pickle of it holds nobody else's row.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
    >>> prediction = res.get_prediction({"x0": 2.0, "x1": 0.0})
    >>> list(prediction.summary_frame(alpha=0.1).columns[:6])
    ['mean', 'mean_se', 'mean_ci_lower', 'mean_ci_upper', 'pi_lower', 'pi_upper']
    >>> bool(prediction.prob_above(0).item() > 0.5)
    True
    """

    _outcome: Outcome
    _system: System
    # Only for an effect that is not conditioned on what was observed.
    _uncertainty: Uncertainty | None
    _rows: Rows
    _forecast: Forecast
    _observed: Observed | None
    _is_trial: bool
    which: str
    rho: float

    @classmethod
    def _of(
        cls,
        source: Compared,
        rows: Rows,
        forecast: Forecast,
        observed: Study | None,
        which: str,
        rho: float,
    ) -> "Prediction":
        """Given the same people's `observed` arms and outcomes, it is conditioned on them."""
        comparison = source.comparison
        is_expected = which == "effect" and observed is None
        uncertainty = comparison.uncertainty if is_expected else None
        seen = None
        if observed is not None:
            seen = (
                observed.y if observed.censored_times is None else observed.follow_up,
                observed.arm,
            )
        system = comparison.system
        return cls(
            source.outcome, system, uncertainty, rows, forecast, seen, source.is_trial, which, rho
        )

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """The interval for the expected effect among people like each one: `lower` and `upper`.

        It says how well the study knows `mean`, and does not depend on `rho`. It holds the truth
        for about ``1 - alpha`` of people on average, and less often for those whose effect is the
        most unusual. `interval` is far wider, since it is for one person's own effect.

        It may be too narrow for people flagged as `low_overlap`, and with ``folds="split"``.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("nie_wager_b", 600)
        >>> res = cmc("y ~ x0 + x1 | w", df, estimator="linear")
        >>> ends = res.get_prediction({"x0": 2.0, "x1": 0.0}).conf_int()
        >>> list(ends.columns), bool(ends["lower"].item() > 0)
        (['lower', 'upper'], True)
        """
        check_alpha(alpha)
        ends = self._of_expected_effect("conf_int").interval(self._forecast, self._slopes, alpha)
        return self._rows.frame(np.column_stack(ends), ["lower", "upper"])

    def interval(self, alpha: float = 0.05, gamma: float = 1) -> pd.DataFrame:
        """The equal-tailed prediction interval at level ``1 - alpha``: `lower` and `upper`.

        It still covers if a hidden factor multiplies or divides the odds of treatment by up to
        `gamma`. A trial takes none.
        """
        check_alpha(alpha)
        check_gamma(gamma, MOST_GAMMA)
        if gamma == 1:
            return self._rows.frame(self._quantiles([alpha / 2, 1 - alpha / 2]), ["lower", "upper"])
        refuse_gamma_in_trial(is_trial=self._is_trial)
        ends = np.empty((len(self._forecast), 2))
        factors = self._tail_factors(gamma)
        for factor in np.unique(factors):
            rows = factors == factor
            tail = alpha / 2 / factor
            seen = self._observed
            seen = None if seen is None else (seen[0][rows], seen[1][rows])
            part = replace(self, _forecast=self._forecast.take(rows), _observed=seen)
            ends[rows] = part._quantiles([tail, 1 - tail])
        return self._rows.frame(ends, ["lower", "upper"])

    def prob_bounds(self, threshold: float | pd.Series = 0) -> pd.DataFrame:
        """`lower` and `upper` bounds on P(effect > threshold), whatever the value of `rho`.

        They hold under any dependence between the potential outcomes (Makarov's bounds; Frechet's
        for a binary outcome), and are widened by the estimates' 95% margins of error.
        """
        uncertainty = self._of_expected_effect("prob_bounds")
        at = self._per_person(threshold, "threshold")
        known = np.where(np.isnan(at), 0.0, at)
        margins = uncertainty.margins(self._forecast, self._slopes, BOUNDS_ALPHA)
        lower, upper = self._system.bounds(self._forecast, known, margins)
        # The fit's own answer is one of the possibilities, though it is calibrated apart.
        own = 1 - self._distribution.ecdf(known)
        bounds = np.column_stack([np.minimum(lower, own), np.maximum(upper, own)])
        return self._rows.frame(np.where(np.isnan(at)[:, None], np.nan, bounds), ["lower", "upper"])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each person.

        Returns
        -------
        DataFrame
            `mean`; the prediction interval `pi_lower` and `pi_upper`; `p_positive` and
            `p_negative`, the chances of a value above and below 0; and `low_overlap`, true where
            one arm has few people like this one. An outcome with ties or limits adds `p_zero`,
            and a binary one `risk_control` and `risk_treated`. An expected effect has `mean_se`,
            and the `mean_ci_lower` and `mean_ci_upper` of `conf_int`.
        """
        check_alpha(alpha)
        distribution = self._distribution
        forecast = self._forecast
        zero = np.zeros(len(forecast))
        ends = self._quantiles([alpha / 2, 1 - alpha / 2])
        at_most = distribution.ecdf(zero)
        below = distribution.ecdf(zero, inclusive=False)
        columns = {"mean": distribution.mean()}
        if self._uncertainty is not None:
            lower, upper = self._uncertainty.interval(forecast, self._slopes, alpha)
            columns["mean_se"] = self._uncertainty.std_errs(forecast, self._slopes)
            columns |= {"mean_ci_lower": lower, "mean_ci_upper": upper}
        columns |= {"pi_lower": ends[:, 0], "pi_upper": ends[:, 1]}
        columns |= {"p_positive": 1 - at_most, "p_negative": below}
        if self._system.arms.is_tied:
            columns["p_zero"] = (at_most - below).clip(0)
        if self.which == "effect":
            columns |= self._outcome.extra_columns(forecast)
        frame = self._rows.frame_of(columns)
        if forecast.low_overlap is not None:
            frame["low_overlap"] = self._flags(forecast.low_overlap)
        return frame

    def with_rho(self, rho: float) -> "Prediction":
        """The same people under another correlation between the potential outcomes."""
        check_rho(rho)
        return replace(self, rho=rho)

    def __repr__(self) -> str:
        return (
            f"<Prediction of {self.which!r} for {len(self._rows.index)} rows, rho={self.rho:g}; "
            "see .summary_frame()>"
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {field.name: getattr(self, field.name) for field in fields(self)}
        system = self._system.without_people(for_effect=self._uncertainty is not None)
        return state | {"_system": system}

    @cached_property
    def _distribution(self) -> Distribution:
        if self._observed is not None:
            return self._system.given(self._forecast, self._observed, self.which, self.rho)
        if self.which == "effect":
            return self._system.effect(self._forecast, self.rho)
        return self._system.arms.outcome(self._forecast, ARMS.index(self.which))

    @cached_property
    def _slopes(self) -> Floats:
        return self._system.slopes(self._forecast)

    def _of_expected_effect(self, method: str) -> Uncertainty:
        if self._uncertainty is None:
            raise CMCError(f"{method}() is for which='effect' with observed=False.")
        return self._uncertainty

    def _tail_factors(self, gamma: float) -> Floats:
        """The most by which such a factor can multiply the chance of a tail, in a few steps.

        It distorts only the outcomes that a person would not have had (Jin, Ren and Candes, 2023).
        """
        propensity = self._forecast.propensity
        if self._observed is not None:
            return np.full(len(propensity), float(gamma))
        if self.which in ARMS:
            own = propensity[:, ARMS.index(self.which)]
            factors = own + (1 - own) * gamma
        else:
            in_either = propensity.sum(axis=1)
            factors = in_either * gamma + (1 - in_either) * gamma**2
        # Round up to a few powers of gamma, so that many people share each quantile's level.
        steps = np.ceil(_STEPS * np.log(factors) / np.log(gamma) - 1e-6)
        return gamma ** (steps / _STEPS)

    @property
    def _scored(self) -> str:
        sizes = self._system.arms.n_scores
        return f"the {self.which if self.which in ARMS else ARMS[int(np.argmin(sizes))]} arm"
