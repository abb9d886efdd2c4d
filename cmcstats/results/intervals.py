"""The results of the methods that give intervals and no distribution."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.analyses.coverage import Check
from cmcstats.analyses.heterogeneity import HeldOutEffects
from cmcstats.analyses.individuals import typical_interval
from cmcstats.analyses.ordering import score_order
from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.display.reports.predictions import order_report
from cmcstats.display.reports.report import Report
from cmcstats.display.summaries import interval_summary
from cmcstats.display.tables import Summary
from cmcstats.inputs.checks import check_alpha
from cmcstats.inputs.frames import Frame, is_dask
from cmcstats.inputs.model import Model
from cmcstats.inputs.reader import People
from cmcstats.inputs.returning import NEW
from cmcstats.inputs.study import ARMS
from cmcstats.learning.crossfit import predict_in_chunks
from cmcstats.learning.workers import on_one_thread
from cmcstats.methods.intervals import IntervalFit, Question
from cmcstats.methods.meta import pseudo_outcome
from cmcstats.results.base import Results
from cmcstats.results.evidence import Evidence
from cmcstats.results.partitions import map_partitions
from cmcstats.results.prediction import warn_of_infinite_bounds

_IF_KNOWN = "with a known propensity and independent people; otherwise it is approximate."
_PSEUDO = (
    "It covers the pseudo-outcome. That covers the true effect, at high levels, if the "
    "propensity is right (a stochastic order); expect wide intervals."
)
_GUARANTEES = {
    "DR": _PSEUDO,
    "IPW": _PSEUDO,
    "X": "There is no guarantee for effects: expect less than the stated coverage.",
    "naive": f"Coverage of at least the stated level is guaranteed {_IF_KNOWN}",
    "exact": f"Coverage of at least the stated level is guaranteed {_IF_KNOWN}",
    "inexact": "There is no guarantee: expect less than the stated coverage.",
}


class IntervalResults(Results):
    """What `conformal_meta` and `weighted_conformal` have in common."""

    _title: str

    def __init__(self, model: Model, fit: IntervalFit, kind: str, method: str) -> None:
        super().__init__(model, fit.nuisance)
        self._fit, self._kind, self._method = fit, kind, method

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit on one screen, with what the method guarantees."""
        check_alpha(alpha)
        effects = self._ask(None, _effect)
        overview = self._overview(HeldOutEffects(effects, effects, self._fit.labels), alpha)
        lower, upper = self._interval(None, alpha).T
        typical = typical_interval(lower, upper, self._cohort.study.row_weights)
        guarantee, reader = _GUARANTEES[self._kind], self._cohort.reader
        is_unnamed = reader.knows_propensity and "propensity" not in reader.columns
        if is_unnamed and _IF_KNOWN in guarantee:
            guarantee = "Coverage is approximate, as new people cannot be given their propensity."
        return interval_summary(overview, self._title, self._method, typical, guarantee)

    def predict(self, newdata: Any = None) -> pd.Series:
        """Each person's expected effect. With no `newdata`, from fits that left them out."""
        if is_dask(newdata):
            return map_partitions(lambda part, results: results.predict(part), self, newdata)
        people = self._people(newdata)
        return (people or self._cohort).rows.series(self._ask(people, _effect), "mean")

    def interval(self, newdata: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """`lower` and `upper` ends of each person's prediction interval at level ``1 - alpha``.

        The first call at a level fits whatever models that level needs.
        """
        check_alpha(alpha)
        if is_dask(newdata):
            return map_partitions(
                lambda part, results: results.interval(part, alpha), self, newdata
            )
        people = self._people(newdata)
        return (people or self._cohort).rows.frame(
            self._interval(people, alpha), ["lower", "upper"]
        )

    def _interval(self, people: People | None, alpha: float) -> Floats:
        ends = self._ask(people, lambda fit, x, propensity: fit.interval(x, propensity, alpha))
        if count := np.isinf(ends).any(axis=1).sum():
            highest = self._fit.highest_level(held_out=people is None)
            warn_of_infinite_bounds(count, highest, self._scarcity(people, alpha))
        return ends

    def _scarcity(self, people: People | None, alpha: float) -> str:
        """Why some bounds are infinite."""
        return "there are too few people"

    def _people(self, newdata: Any, *, observed: bool = False) -> People | None:
        return None if newdata is None else self._cohort.reader.people(newdata, observed=observed)

    def _ask(self, people: People | None, question: Question) -> Floats:
        if people is None:
            return self._fit.ask_held_out(question)
        answers = self._fit.ask(question, people.x, self._propensity(people))
        if (returning := people.own != NEW).any():
            answers[returning] = self._fit.ask_held_out(question)[people.own[returning]]
        return answers

    def _propensity(self, people: People) -> Floats:
        estimated = on_one_thread(predict_in_chunks, self._nuisance.chance.final, people.x)
        estimated = np.where(people.own == NEW, estimated, self._nuisance.propensity[people.own])
        return np.where(np.isnan(people.propensity), estimated, people.propensity)

    def _facts(self, people: People | None) -> tuple[Ints, Floats, Mask]:
        if people is None:
            return np.arange(self.nobs), self._cohort.study.y, self._cohort.study.treated
        return people.rows.positions, *people.facts

    def _effect_check(self, frame: Frame | None, truth: Floats) -> Check:
        people = self._people(frame)
        rows = self._facts(people)[0]
        return Check("effect", rows, truth[rows], self._ends(people), self._ask(people, _effect))

    def _ends(self, people: People | None) -> Callable[[float], Any]:
        return lambda alpha: self._interval(people, alpha).T


class MetaResults(IntervalResults):
    """A fitted conformal meta-learner, from `conformal_meta`.

    With no `truth`, `coverage` checks the pseudo-outcome, which is all that can be observed.

    Examples
    --------
    >>> from cmcstats import conformal_meta, datasets
    >>> df = datasets.simulate("nie_wager_b", 400)
    >>> res = conformal_meta("y ~ x0 + x1 | w", df, estimator="linear", propensity=0.5)
    >>> list(res.stochastic_order(df, truth="ite").frame.columns)
    ['level', 'pseudo_score', 'true_score', 'holds']
    """

    _title = "Conformal meta-learner results"

    def stochastic_order(self, newdata: Any = None, *, truth: Any, alpha: float = 0.1) -> Report:
        """Compare the pseudo-outcome's conformity scores with those of the true effects.

        Parameters
        ----------
        newdata : DataFrame, optional
            People with their outcome and treatment. By default, those in the fit.
        truth : str or Series
            True individual effects.
        alpha : float
            The level of the quantile models whose scores are compared.
        """
        check_alpha(alpha)
        evidence = Evidence.of(self._cohort, newdata)
        people = self._people(evidence.frame, observed=True)
        rows = self._facts(people)[0]
        band = self._ask(people, lambda fit, x, _: fit.band(x, alpha))
        effects, weights = evidence.truth(truth)[rows], evidence.sampling().weights[rows]
        known = ~np.isnan(effects)
        frame = score_order(
            band[known], self._pseudo(people)[known], effects[known], weights[known]
        )
        return order_report(frame, self._kind)

    def _pseudo(self, people: People | None) -> Floats:
        means, propensity = self._nuisance.arms.held_out, self._nuisance.propensity
        if people is not None:
            means = on_one_thread(predict_in_chunks, self._nuisance.arms.fit.final, people.x)
            means[people.own != NEW] = self._nuisance.arms.held_out[people.own[people.own != NEW]]
            propensity = self._propensity(people)
        return pseudo_outcome(self._kind, *self._facts(people)[1:], means, propensity)

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        people = self._people(frame, observed=True)
        rows = self._facts(people)[0]
        return [Check("pseudo-outcome", rows, self._pseudo(people), self._ends(people))]


class WeightedResults(IntervalResults):
    """A fit by weighted conformal prediction, from `weighted_conformal`.

    Examples
    --------
    >>> from cmcstats import datasets, weighted_conformal
    >>> df = datasets.simulate("nie_wager_b", 600)
    >>> res = weighted_conformal("y ~ x0 + x1 | w", df, estimator="linear", propensity=0.5)
    >>> list(res.coverage(df, alpha=0.1).frame["target"])
    ['control', 'treated']
    """

    _title = "Weighted conformal prediction results"

    def _people(self, newdata: Any, *, observed: bool = False) -> People | None:
        people = super()._people(newdata, observed=observed)
        if people is not None and self._kind == "naive":
            self._cohort.reader.warn_if_propensity_unknown(people)
        return people

    def _scarcity(self, people: People | None, alpha: float) -> str:
        def ends(fit: Any, x: Floats, propensity: Floats) -> Floats:
            return np.column_stack([a.interval(x, propensity, alpha / 2)[:, 1] for a in fit.arms])

        n_infinite = np.isinf(self._ask(people, ends)).sum(axis=0)
        smaller = int(self._cohort.study.treated.mean() < 0.5)
        arm = ARMS[n_infinite.argmax() if n_infinite.any() else smaller]
        return f"the {arm} arm has too few people like them"

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        people = self._people(frame, observed=True)
        rows, y, treated = self._facts(people)
        means = self._ask(
            people, lambda fit, x, _: np.column_stack([a.mean.predict(x) for a in fit.arms])
        )

        def ends(arm: int, own: Mask, alpha: float) -> Any:
            return self._ask(people, lambda fit, x, e: fit.arms[arm].interval(x, e, alpha))[own].T

        return [
            Check(ARMS[arm], rows[own], y[own], partial(ends, arm, own), means[own, arm])
            for arm, own in enumerate([~treated, treated])
        ]


def _effect(fit: Any, x: Floats, propensity: Floats) -> Floats:
    return fit.effect(x)
