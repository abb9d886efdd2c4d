"""The results of the methods that give intervals and no distribution."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, Mask
from cmcstats.data.read.frames import Frame, is_dask
from cmcstats.data.read.reader import NewData
from cmcstats.data.read.returning import NEW
from cmcstats.data.study import ARMS
from cmcstats.display.tables import Summary
from cmcstats.errors import check_alpha
from cmcstats.functions import Predictor
from cmcstats.learners.crossfit import predict_in_chunks
from cmcstats.learners.workers import on_one_thread
from cmcstats.nuisance.scores.doubly_robust import RobustScores
from cmcstats.papers.intervals import IntervalFit, Question, expected_effect
from cmcstats.papers.meta import MetaLearner, pseudo_outcome
from cmcstats.papers.score_order import ScoreOrderReport
from cmcstats.papers.summary import interval_summary
from cmcstats.papers.weighted import Naive
from cmcstats.reports.analyses.coverage import Check
from cmcstats.results.base import Results
from cmcstats.results.checked_people import CheckedPeople
from cmcstats.results.distributions import warn_of_infinite_bounds
from cmcstats.results.partitions import map_partitions


class IntervalResults(Results[IntervalFit]):
    """What `conformal_meta` and `weighted_conformal` have in common.

    Where `people` is None, those in the fit are meant.
    """

    _title: str

    def summary(self, alpha: float = 0.05) -> Summary:
        """The fit on one screen, with what the method guarantees."""
        check_alpha(alpha)
        return interval_summary(self._fit, self._title, self._interval(None, alpha), alpha)

    def predict(self, newdata: Any = None) -> pd.Series:
        """Each person's expected effect. With no `newdata`, from fits that left them out."""
        if is_dask(newdata):
            return map_partitions(lambda part, results: results.predict(part), self, newdata)
        people = self._read(newdata)
        return (people or self._cohort).rows.series(self._ask(people, expected_effect), "mean")

    def interval(self, newdata: Any = None, alpha: float = 0.05) -> pd.DataFrame:
        """`lower` and `upper` ends of each person's prediction interval at level ``1 - alpha``.

        The first call at a level fits whatever models that level needs.
        """
        check_alpha(alpha)
        if is_dask(newdata):
            return map_partitions(lambda part, fit: fit.interval(part, alpha), self, newdata)
        people = self._read(newdata)
        rows = (people or self._cohort).rows
        return rows.frame(self._interval(people, alpha), ["lower", "upper"])

    def _interval(self, people: NewData | None, alpha: float) -> Floats:
        ends = self._ask(people, lambda fit, x, propensity: fit.interval(x, propensity, alpha))
        if count := np.isinf(ends).any(axis=1).sum():
            highest = self._fit.highest_level(held_out=people is None)
            warn_of_infinite_bounds(count, highest, self._scarcity(people, alpha))
        return ends

    def _scarcity(self, people: NewData | None, alpha: float) -> str:
        """A clause that says why some bounds are infinite."""
        return "there are too few people"

    def _read(self, newdata: Any, *, observed: bool = False) -> NewData | None:
        if newdata is None:
            return None
        return self._cohort.reader.read(newdata, self._fit.outcome, observed=observed)

    def _ask(self, people: NewData | None, question: Question) -> Floats:
        """Each person's answer to the `question`. The fit's own people get held-out answers."""
        if people is None:
            return self._fit.ask_held_out(question)
        places = self._cohort.places(people)
        answers = self._fit.ask(question, people.study.x, self._propensity(people, places))
        if (returning := places != NEW).any():
            answers[returning] = self._fit.ask_held_out(question)[places[returning]]
        return answers

    def _propensity(self, people: NewData, places: Ints) -> Floats:
        nuisance = self._fit.nuisance
        estimated = _by_arm(people, places, nuisance.propensity_model, nuisance.propensity)
        return people.propensity(estimated)

    def _rows(self, people: NewData | None) -> Ints:
        return np.arange(len(self._fit.study)) if people is None else people.rows.positions

    def _effect_check(self, frame: Frame | None, truth: Floats) -> Check:
        people = self._read(frame)
        rows = self._rows(people)
        effects = self._ask(people, expected_effect)
        return Check("effect", rows, truth[rows], self._ends(people), effects)

    def _ends(self, people: NewData | None) -> Callable[[float], Any]:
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

    def stochastic_order(
        self, newdata: Any = None, *, truth: Any, alpha: float = 0.1
    ) -> ScoreOrderReport:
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
        validation = CheckedPeople.of(self._cohort, newdata)
        people = self._read(validation.frame, observed=True)
        rows = self._rows(people)
        band = self._ask(people, lambda fit, x, _: fit.band(x, alpha))
        effects = validation.truth(truth)[rows]
        weights = validation.sampling().weights[rows]
        pseudo = self._pseudo(people)
        known = ~np.isnan(effects + pseudo)
        kind = cast(MetaLearner, self._fit.model).kind
        return ScoreOrderReport(kind, band[known], pseudo[known], effects[known], weights[known])

    def _pseudo(self, people: NewData | None) -> Floats:
        """Each person's pseudo-outcome."""
        fit = self._fit
        scores = self._fit.nuisance.scores
        if people is not None:
            places = self._cohort.places(people)
            means = _by_arm(people, places, fit.nuisance.arms.fit.final, scores.means)
            scores = RobustScores(people.study, means, self._propensity(people, places))
        return pseudo_outcome(cast(MetaLearner, fit.model).kind, scores)

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        people = self._read(frame, observed=True)
        rows = self._rows(people)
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

    def _read(self, newdata: Any, *, observed: bool = False) -> NewData | None:
        people = super()._read(newdata, observed=observed)
        if people is not None and isinstance(self._fit.model, Naive):
            self._cohort.warn_if_propensity_unknown(people)
        return people

    def _scarcity(self, people: NewData | None, alpha: float) -> str:
        def ends(fit: Any, x: Floats, propensity: Floats) -> Floats:
            return np.column_stack([a.interval(x, propensity, alpha / 2)[:, 1] for a in fit.arms])

        n_infinite = np.isinf(self._ask(people, ends)).sum(axis=0)
        smaller = np.argmin(self._fit.study.sizes)
        arm = ARMS[n_infinite.argmax() if n_infinite.any() else smaller]
        return f"the {arm} arm has too few people like them"

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        people = self._read(frame, observed=True)
        rows = self._rows(people)
        known = (people or self._fit).study
        means = self._ask(
            people, lambda fit, x, _: np.column_stack([a.mean.predict(x) for a in fit.arms])
        )

        def ends(arm: int, own: Mask, alpha: float) -> Any:
            return self._ask(people, lambda fit, x, e: fit.arms[arm].interval(x, e, alpha))[own].T

        return [
            Check(ARMS[arm], rows[own], known.y[own], partial(ends, arm, own), means[own, arm])
            for arm, own in enumerate(known.arm == each for each in range(len(ARMS)))
        ]


def _by_arm(people: NewData, places: Ints, model: Predictor, held_out: Floats) -> Floats:
    """A nuisance model's predictions, but `held_out` ones for those with `places` in the fit."""
    predicted = on_one_thread(predict_in_chunks, model, people.study.x)
    return np.where((places == NEW)[:, None], predicted, held_out[places])
