"""Replace a scikit-learn estimator, which no file can hold, with the default learner's members.

A linear model is copied exactly. Any other is imitated: a blend is fitted to its predictions for
drawn people, each of whom lies between two neighbours in the study (Bucila et al., 2006).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from cmcstats.arrays import Floats, subsample
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import Pair
from cmcstats.errors import CMCError
from cmcstats.functions import Affine, Clip, Columns, Predictor, Repeated, Standard, Transformed
from cmcstats.learners.base_learners import EFFECT_BLEND
from cmcstats.learners.crossfit import Problem
from cmcstats.learners.estimators.fitted import Fitted, gives_classes
from cmcstats.learners.folds import Folds
from cmcstats.learners.members.additive import Basis, Regression
from cmcstats.learners.scaling import Rescaled, Scaler
from cmcstats.learners.workers import Workers
from cmcstats.links import LOGIT
from cmcstats.model.compaction import rounded
from cmcstats.model.forecaster import AnyForecaster, Forecaster
from cmcstats.model.pair_model import PairModel
from cmcstats.model.traversal import parts_within, rebuilt
from cmcstats.model.view import ModelView
from cmcstats.sharing.saved import Gap
from cmcstats.sizes import MEDIUM_SAMPLE, SMALL_SAMPLE

_NEIGHBOURS = 20
# A column with no more values than this has none between them.
_FEW_VALUES = 10
_LEAST_CHANCE = 1e-4
# Beyond these, the effect moves by more than its own doubt, or outcomes' errors grow by 3%.
MOST = Gap(effect=1.0, means=0.25)


def with_stand_ins(
    view: ModelView, x: Floats, x_of_effects: Floats, noise_sd: float
) -> tuple[ModelView, Gap | None]:
    """The model with no estimator in it; and its gap, unless it needed no imitation.

    `x` and `x_of_effects` are the study's columns, and `noise_sd` that of its held-out errors.
    """
    of_outcomes = _StandIn.of(view.of_outcomes, x)
    of_effects = of_outcomes
    if view.reader.modifiers is not None:
        of_effects = _StandIn.of(view.of_effects, x_of_effects)
    copy = replace(view, of_outcomes=of_outcomes.copy, of_effects=of_effects.copy)
    if of_outcomes.is_exact and of_effects.is_exact:
        return copy, None
    means = max(of_outcomes.gap_in_means(), of_effects.gap_in_means())
    comparisons, effect = of_effects.allowing_for_gap(view.comparisons)
    gap = Gap(round(effect, 2), round(means / noise_sd, 2))
    return replace(copy, comparisons=comparisons), gap


def refuse_wide_gap(gap: Gap, estimator: str) -> None:
    if gap.effect > MOST.effect or gap.means > MOST.means:
        raise CMCError(
            f"A file cannot hold the estimator ({estimator}), and a stand-in for it is too far "
            f"off: by {gap.effect:.2f} standard errors in the effect (the limit is "
            f"{MOST.effect:g}), and by {gap.means:.2f} standard deviations in the outcome (the "
            f"limit is {MOST.means}). Fit with the default learner, which is saved exactly."
        )


@dataclass(frozen=True)
class _StandIn:
    """A `copy` of the `original`, and any drawn `people` on whom to compare the two."""

    original: AnyForecaster
    copy: AnyForecaster
    people: Floats | None

    @classmethod
    def of(cls, original: AnyForecaster, x: Floats) -> "_StandIn":
        if not _has_estimator(original):
            return cls(original, original, None)
        copy = rebuilt(original, partial(_copied_if_linear, x))
        if not _has_estimator(copy):
            return cls(original, copy, None)
        people = _draw_people(x, MEDIUM_SAMPLE + SMALL_SAMPLE)
        training, testing = np.split(people, [MEDIUM_SAMPLE])
        copy = rebuilt(copy, partial(_with_chances_imitated, training))
        return cls(original, rebuilt(copy, partial(_imitated, training)), testing)

    @property
    def is_exact(self) -> bool:
        return self.people is None

    def gap_in_means(self) -> float:
        if self.people is None:
            return 0.0
        return _root_mean_square(self.copy(self.people).means - self.original(self.people).means)

    def allowing_for_gap(
        self, comparisons: dict[Pair, PairModel]
    ) -> tuple[dict[Pair, PairModel], float]:
        """With intervals widened by the effect's gap; and the widest, in standard errors."""
        if self.people is None:
            return comparisons, 0.0
        forecasts = self.original(self.people), self.copy(self.people)
        widened = {}
        gaps = []
        for pair, comparison in comparisons.items():
            original, copy = (each.between(pair) for each in forecasts)
            uncertainty = comparison.uncertainty
            slopes = comparison.system.slopes(original)
            gap = _root_mean_square(copy.effect - original.effect)
            gaps.append(gap / _root_mean_square(uncertainty.std_errs(original, slopes)))
            shared = np.hypot(uncertainty.shared, gap / _root_mean_square(slopes))
            widened[pair] = replace(comparison, uncertainty=replace(uncertainty, shared=shared))
        return widened, max(gaps)


def _has_estimator(root: Any) -> bool:
    return any(isinstance(part, Fitted) for part in parts_within(root))


def _copied_if_linear(x: Floats, part: Any) -> Any:
    """From its coefficients, if those give its predictions for the study's own columns `x`."""
    if not isinstance(part, Fitted):
        return part
    slopes = np.ravel(getattr(part.estimator, "coef_", []))
    intercept = np.ravel(getattr(part.estimator, "intercept_", []))
    n_columns = len(part.scaler.fill)
    if (len(intercept), len(slopes)) != (1, n_columns):
        return part
    regression = Regression(
        Basis(np.arange(n_columns), np.zeros(0, int), np.zeros(0)),
        np.r_[intercept, slopes].astype(float)[:, None],
        "logit" if gives_classes(part.estimator) else "identity",
        offset=0.0,
        sign=1.0,
        index_range=(np.array([-np.inf]), np.array([np.inf])),
    )
    in_units = Affine(np.array([part.unit], dtype=float), float(part.offset))
    copy = Transformed(Rescaled(part.scaler, regression), (in_units,))
    # The S-learner has further columns, for the arms.
    sample = x[subsample(np.arange(len(x)), SMALL_SAMPLE)]
    sample = np.hstack([sample, np.ones((len(sample), n_columns - x.shape[1]))])
    wanted = part.predict(sample)
    return copy if np.allclose(copy.predict(sample), wanted, 0, 1e-5 * np.ptp(wanted)) else part


def _with_chances_imitated(x: Floats, part: Any) -> Any:
    """Propensities are imitated on the log odds, and must sum to 1."""
    if not (isinstance(part, Forecaster) and _has_estimator(part.propensity)):
        return part
    log_odds = Transformed(part.propensity, (Clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE), *LOGIT.steps))
    steps = *LOGIT.inverse_steps, Standard("normalise")
    return replace(part, propensity=Transformed(_imitation(log_odds, x), steps))


def _imitated(x: Floats, part: Any) -> Any:
    """One blend stands for the mean of every repeat's and every fold's estimator."""
    return _imitation(part, x) if isinstance(part, Repeated) and _has_estimator(part) else part


def _imitation(model: Predictor, x: Floats) -> Predictor:
    folds = Folds.cross_fitting(np.arange(len(x)) % 2)
    everyone = np.full(len(x), True)
    blends = []
    for target in model.predict(x).reshape(len(x), -1).T:
        problem = Problem(x, target, everyone, Sampling(len(x)))
        blends.append(EFFECT_BLEND.cross_fit(problem, folds, 0, Workers()).final)
    return rounded(Columns(blends))


def _draw_people(x: Floats, n_people: int) -> Floats:
    """Each has every column from somewhere between a person's and a near neighbour's."""
    rng = np.random.default_rng(0)
    sample = x[subsample(np.arange(len(x)), SMALL_SAMPLE)]
    standard = Scaler.standard(sample)(sample)
    nearest = scipy.spatial.distance.cdist(standard, standard).argsort(axis=1)[
        :, 1 : _NEIGHBOURS + 1
    ]
    own = rng.integers(len(sample), size=n_people)
    first = sample[own]
    second = sample[nearest[own, rng.integers(nearest.shape[1], size=n_people)]]
    shares = rng.random(first.shape)
    is_stepped = np.array([len(np.unique(column)) <= _FEW_VALUES for column in sample.T])
    either = np.where(shares < 0.5, first, second)
    between = first + shares * (second - first)
    return np.where(is_stepped | np.isnan(between), either, between)


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
