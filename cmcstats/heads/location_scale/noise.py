"""The noise around each arm's means: its spread, and how much of it is the models' own error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, Mask, average, derive_seed, subsample, weighted_mean
from cmcstats.data.options import Options
from cmcstats.data.study import Study
from cmcstats.functions import Constant, Predictor
from cmcstats.learners.blend import Blend
from cmcstats.learners.crossfit import HeldOutFit, Problem, final_model
from cmcstats.learners.folds import Folds, divide
from cmcstats.learners.members.additive import additive, interacting, multiplicative
from cmcstats.learners.members.kernel import kernel
from cmcstats.learners.members.trees import stumps
from cmcstats.learners.workers import Workers
from cmcstats.nuisance.models import Nuisance
from cmcstats.outliers import winsorize
from cmcstats.sizes import ROUGH_SAMPLE, TINY_SAMPLE

_BLEND = Blend((multiplicative, additive, stumps), most_rows=40_000)
# In typical spreads. A smaller prediction would give one person's score a huge size.
_LEAST_SPREAD = 0.25
_CAPPED_SHARE = 0.01
# These only give shares of the variance, which need no more than two digits.
_FOLDS_FOR_BIAS = 3
_BIAS_BLEND = Blend((interacting, kernel))
# Where models extrapolate they disagree wildly, and their mean is no better for it.
_MOST_GAIN = 0.25


@dataclass(frozen=True)
class Spread:
    """Predicts spread from the covariates and the expected value, in multiples of `unit`."""

    model: Predictor
    unit: float = 1.0

    def predict(self, x: Floats, mean: Floats) -> Floats:
        return self.unit * self.model.predict(np.column_stack([x, mean])).clip(_LEAST_SPREAD)


CONSTANT_SPREAD = Spread(Constant(1.0))


@dataclass(frozen=True)
class Spreads:
    """A model for each arm, or one for them all.

    Each one's expected value is a column of `contrasts` of the arms' means.
    """

    models: list[Spread]
    contrasts: Floats

    def __call__(self, x: Floats, means: Floats) -> Floats:
        """People x arms."""
        expected = zip(self.models, (means @ self.contrasts).T, strict=True)
        spreads = np.column_stack([model.predict(x, own) for model, own in expected])
        return np.broadcast_to(spreads, means.shape)


@dataclass(frozen=True)
class FittedSpreads:
    """`models` for new people, and `held_out` values for those in the fit: people x arms."""

    models: Spreads
    held_out: Floats

    @classmethod
    def constant(cls, n_people: int, n_arms: int) -> "FittedSpreads":
        models = Spreads([CONSTANT_SPREAD], np.zeros((n_arms, 1)))
        return cls(models, np.ones((n_people, n_arms)))


def error_sizes(study: Study, x: Floats, mean: Floats, errors: Floats, among: Mask) -> Problem:
    return Problem.of(study, np.column_stack([x, mean]), np.abs(errors), among)


def fit_spread(
    sizes: Problem, mean: Floats, repeats: list[Folds], seed: int, workers: Workers
) -> tuple[Spread, Floats]:
    """Relative to the typical size: for new people, and for the fit's at their held-out `mean`."""
    fits = _BLEND.repeat(_relative(sizes, repeats[0].visible), repeats, seed, workers)
    # In place, since another copy of the design would set the peak of memory.
    sizes.x[:, -1] = mean
    held_out = average(fit.held_out(sizes.x, workers) for fit in fits)
    return Spread(final_model(fits)), held_out.clip(_LEAST_SPREAD)


def fit_spread_once(study: Study, mean: Floats, among: Mask, seed: int) -> Spread:
    """The same from some rows alone, for methods that split the data themselves."""
    sizes = error_sizes(study, study.x, mean, study.y - mean, among)
    return Spread(_BLEND.fit_rows(_relative(sizes, among), among, seed))


def _relative(sizes: Problem, visible: Mask) -> Problem:
    rows = sizes.rows(visible)
    # A few outliers would otherwise be all that the model learns from.
    capped = sizes.y.clip(max=np.quantile(sizes.y[rows], 1 - _CAPPED_SHARE))
    typical = np.average(capped[rows], weights=sizes.weights[rows])
    return replace(sizes, y=capped / typical if typical > 0 else np.ones(len(capped)))


@dataclass(frozen=True)
class Noise:
    """`shares` are the parts of each arm's errors' variance that are not the models' fault."""

    spreads: FittedSpreads
    shares: Floats


def noise_share(shares: Floats, arms: Sequence[int]) -> float:
    """The factor on a correlation between some arms' noise, for one between their errors."""
    return float(np.prod(shares[list(arms)]) ** (1 / len(arms)))


def noise_shares(nuisance: Nuisance, options: Options, workers: Workers) -> Floats:
    """Those of the arms' own models, for a head that needs no spreads."""
    return fit_noise(nuisance, nuisance.arms, replace(options, adaptive=False), workers).shares


def fit_noise(
    nuisance: Nuisance,
    arms: HeldOutFit,
    options: Options,
    workers: Workers,
    errors_from: Floats | None = None,
) -> Noise:
    """`arms` has the held-out means of all repeats, and the fold models of the first.

    The spreads learn from the errors of those means, unless they are to be `errors_from` others.
    """
    study = nuisance.study
    fit = arms.fit
    repeats = nuisance.folds_for_people
    weights = study.balancing_weights(nuisance.chances)
    seen = arms.held_out if errors_from is None else errors_from
    models = []
    columns = []
    shares = []
    # A model that saw a person leans towards them, so judge it on the other arms' people.
    judges = [subsample(np.flatnonzero(study.seen & ~own), TINY_SAMPLE) for own in study.arms]
    variances = fit.by_fold(study.x[np.concatenate(judges)], workers).var(axis=-1)
    by_arm = np.split(variances, np.cumsum([len(rows) for rows in judges]))
    for arm, members in enumerate(study.arms):
        mean = arms.held_out[:, arm]
        spread = CONSTANT_SPREAD
        relative = np.ones(len(study))
        if options.adaptive:
            sizes = error_sizes(study, study.x, seen[:, arm], study.y - seen[:, arm], members)
            seed = derive_seed(options.seed, ("spread", arm))
            spread, relative = fit_spread(sizes, mean, repeats, seed, workers)
            del sizes
        # Scale the spread so that the arm's scores have a root mean square of 1.
        rows = members & fit.folds.scoring
        squares = winsorize(((study.y - mean) / relative)[rows]) ** 2
        unit = max(weighted_mean(squares, weights[rows]) ** 0.5, 1e-9 * np.nanstd(study.y))
        columns.append(unit * relative)

        others = judges[arm]
        disagreement = by_arm[arm][:, arm] / columns[-1][others] ** 2
        if fit.is_averaged:
            # The mean's squared error is the single models' less their variance about it.
            gain = weighted_mean(disagreement.clip(max=_MOST_GAIN), weights[others])
            unit *= (1 - gain / len(nuisance.repeats)) ** 0.5
        models.append(replace(spread, unit=unit))
        jackknife = len(fit.models) * weighted_mean(disagreement, weights[others])
        # Another base learner may be too stiff, which its variance does not show.
        bias = 0.0 if options.estimator is None else _bias(study, arm, study.y - mean, workers)
        shares.append(max(1 - jackknife - bias, 0))
    spreads = FittedSpreads(Spreads(models, np.eye(len(models))), np.column_stack(columns))
    return Noise(spreads, np.array(shares))


def _bias(study: Study, arm: int, errors: Floats, workers: Workers) -> float:
    """The share of an arm's errors that smooth models can still predict."""
    rows = subsample(np.flatnonzero(study.arms[arm]), ROUGH_SAMPLE)
    part = study.take(rows)
    left = winsorize(errors[rows])
    folds = Folds.cross_fitting(divide(part, _FOLDS_FOR_BIAS, 0))
    fit = _BIAS_BLEND.cross_fit(Problem.of(part, part.x, left), folds, 0, workers)
    missed = weighted_mean((left - fit.held_out(part.x, workers)) ** 2, part.weights)
    total = weighted_mean(left**2, part.weights)
    return 1 - missed / total if missed < total else 0.0
