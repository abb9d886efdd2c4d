"""The ways in which an effect may vary, as groups of terms, and how likely each is beforehand."""

from dataclasses import dataclass

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.effects.posterior import Prior
from cmcstats.effects.screening import Screened, has_middle
from cmcstats.learners.members.additive import Basis
from cmcstats.learners.scaling import Scaler, round_off

# The columns that follow the covariates.
BASELINE = -2
LEARNED = -1

_BEND_LEVELS = np.array([0.2, 0.5, 0.8])
# A step rises from each of these quantiles to the next.
_STEP_LEVELS = np.linspace(0.05, 0.95, 10)
# A bend's plainest shape is the likeliest. Each gets this power of its variance as its share.
_SMOOTHNESS = 1.5


@dataclass(frozen=True)
class _Kind:
    """The `odds` that a kind of group is present, and then the shares of the sizes above 0."""

    odds: float
    shares: tuple[float, ...] = (0.15, 0.3, 0.3, 0.15, 0.07, 0.03)

    def chances(self, factor: float) -> Floats:
        odds = np.r_[1, factor * self.odds * np.array(self.shares)]
        return odds / odds.sum()


# These four kinds share their odds among all of their groups.
_STRAIGHT = _Kind(1.0)
_BEND = _Kind(0.5)
_STEP = _Kind(0.3)
_PRODUCT = _Kind(0.15)
_TOGETHER = _Kind(0.18)
_BASELINE = _Kind(0.5, (0.1, 0.4, 0.3, 0.13, 0.05, 0.02))
# Nothing makes an odds ratio, say, the same at every risk.
_BASELINE_UNDER_LINK = _Kind(4.0, _BASELINE.shares)
_BASELINE_BEND = _Kind(0.05)
_LEARNED = _Kind(0.05, (0.01, 0.1, 0.2, 0.25, 0.24, 0.2))
_NAMED = np.array([0, 0, 0, 0, 0, 0, 1.0])


@dataclass(frozen=True)
class Features:
    """A basis of some `columns`, which are covariates and then the baseline and learned effect."""

    columns: Ints
    scaler: Scaler
    basis: Basis

    @classmethod
    def of(cls, x: Floats, chosen: Screened) -> "Features":
        columns = np.r_[chosen.columns, BASELINE, LEARNED] % x.shape[1]
        scaler = Scaler.standard(x[:, columns])
        standard = round_off(scaler(x[:, columns]))
        bent = np.r_[chosen.bent, len(columns) + BASELINE]
        levels = (_STEP_LEVELS if column in chosen.stepped else _BEND_LEVELS for column in bent)
        knots = list(map(_knots, standard.T[bent], levels))
        at_knots = bent.repeat([len(each) for each in knots])
        basis = Basis(np.arange(len(columns)), at_knots, np.concatenate(knots), chosen.pairs)
        return cls(columns, scaler, basis)

    def __call__(self, x: Floats) -> Floats:
        return self.basis(self.scaler(x[:, self.columns]))


@dataclass(frozen=True)
class Candidates:
    """`to_terms` is features x terms. The first `n_named` terms are the user's `interactions`.

    The last term is the meta-learner's effect.
    """

    features: Features
    to_terms: Floats
    prior: Prior
    n_named: int

    @classmethod
    def of(cls, x: Floats, chosen: Screened, factor: float, *, is_additive: bool) -> "Candidates":
        """From a sample `x` of the covariates, with the two columns that follow them.

        All the odds are multiplied by `factor`.
        """
        features = Features.of(x, chosen)
        values = features(x)
        basis = features.basis
        each = np.eye(values.shape[1])
        baseline, learned = basis.straight[[BASELINE, LEARNED]]

        # Each group is its terms, as features x terms, and its chances.
        groups = [(each[:, [column]], _NAMED) for column in range(chosen.n_named)]
        for column in range(chosen.n_named, baseline):
            groups.append((each[:, [column]], _STRAIGHT.chances(factor / chosen.n_covariates)))
        together = each[:, chosen.together] / np.sqrt(max(len(chosen.together), 1))
        groups.append((together, _TOGETHER.chances(factor)))
        for column in chosen.bent:
            groups.append((_bend(values, basis, column), _BEND.chances(factor / len(chosen.bent))))
        for column in chosen.stepped:
            steps = _steps(len(each), basis, column)
            chances = _STEP.chances(factor / len(chosen.bent) / max(len(steps), 1))
            groups += [(step[:, None], chances) for step in steps]
        for place in range(len(each) - basis.pairs.shape[1], len(each)):
            groups.append((each[:, [place]], _PRODUCT.chances(factor / chosen.n_pairs_tried)))
        kind = _BASELINE if is_additive else _BASELINE_UNDER_LINK
        groups.append((each[:, [baseline]], kind.chances(factor)))
        groups.append((_bend(values, basis, baseline), _BASELINE_BEND.chances(factor)))
        groups.append((each[:, [learned]], _LEARNED.chances(factor)))

        terms, priors = zip(*(group for group in groups if group[0].size), strict=True)
        of_terms = np.repeat(np.arange(len(terms)), [part.shape[1] for part in terms])
        # Under one effect for all, cross-fitting gives the learned effect a slope below 0.
        prior = Prior(of_terms, np.array(priors), is_positive=of_terms == of_terms[-1])
        return cls(features, np.hstack(terms), prior, chosen.n_named)


def _knots(standard: Floats, levels: Floats) -> Floats:
    inner = np.sort(standard[has_middle(standard)])
    return np.unique(inner[(levels * len(inner)).astype(int)]) if len(inner) else inner


def _bend(values: Floats, basis: Basis, straight: int) -> Floats:
    """Features x terms: one column's bends, as uncorrelated shapes without its `straight` line."""
    own = len(basis.straight) + np.flatnonzero(basis.bent == straight)
    terms = np.zeros((values.shape[1], len(own)))
    if not len(own):
        return terms
    covariance = np.cov(values[:, [straight, *own]].T, bias=True)
    slopes = covariance[0, 1:] / covariance[0, 0]
    variances, shapes = np.linalg.eigh(covariance[1:, 1:] - np.outer(slopes, covariance[0, 1:]))
    terms[own] = shapes
    terms[straight] = -slopes @ shapes
    # Sorted from the least variance, so the last are the plainest.
    is_real = (variances > 1e-9) & (np.arange(len(own)) >= len(own) - len(_BEND_LEVELS))
    variances = variances[is_real]
    shares = variances**_SMOOTHNESS / (variances**_SMOOTHNESS).sum()
    return terms[:, is_real] * np.sqrt(shares / variances)


def _steps(n_features: int, basis: Basis, straight: int) -> Floats:
    """Steps x features: a rise from each of one column's knots to the next, as high as a yes/no."""
    own = np.flatnonzero(basis.bent == straight)
    beyond = np.eye(n_features)[len(basis.straight) + own]
    # A bend at a knot below the centre opens downwards. With the line added, it opens upwards.
    beyond[:, straight] = basis.knots[own] < 0
    steps = beyond[:-1] - beyond[1:]
    return steps / np.diff(basis.knots[own])[:, None] * 2
