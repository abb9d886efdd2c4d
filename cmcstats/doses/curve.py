"""The doubly robust dose-response curve: the head's mean, corrected by a regression of its errors.

Weights from the dose's density have an infinite variance once the covariates explain a quarter of
it. So the errors get the weights that least squares gives them instead. Those balance each shape
of the dose against the covariates, its own expectation, and the likeliest modifiers.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from cmcstats.arrays import Floats, Ints, effective_size, weighted_mean
from cmcstats.data.sampling import Sampling
from cmcstats.doses.head import DOSE_SPREAD, DoseHead, controls
from cmcstats.doses.models import DoseModels
from cmcstats.estimation.estimates import Estimate, pool
from cmcstats.learners.scaling import Scaler

# Of the people: the most covariates that the regression takes as straight lines.
_MOST_COLUMNS = 1 / 3
_MUCH_LEVERAGE = 0.1
_LEAST_LEFT = 0.05

# Some doses, each one for everyone or one for each person, with the factors that combine them.
Combination = Iterable[tuple[Floats, float]]


@dataclass(frozen=True)
class Corrected:
    """One study's curve. The `others` are the columns of its regression that hold no dose."""

    models: DoseModels
    head: DoseHead
    levels: Floats
    variation: Floats
    modifiers: Floats
    others: Floats

    @classmethod
    def of(cls, models: DoseModels, head: DoseHead, variation: Floats) -> "Corrected":
        study = models.study
        indices = models.held_out
        # A slope that differs along these would pass for a bend in the curve, or tilt it.
        modifiers = np.column_stack([indices[:, : DOSE_SPREAD + 1], variation])
        modifiers -= np.average(modifiers, axis=0, weights=study.weights)
        on_dose = controls(indices, head.scale)
        x = Scaler.standard(study.x)(study.x)
        others = [
            np.ones(len(study)),
            on_dose,
            on_dose[:, :1] * modifiers,
            x[:, _closest(x, models)],
        ]
        levels = head.levels(indices, variation)
        return cls(models, head, levels, variation, modifiers, np.column_stack(others))

    def mean(self, combination: Combination) -> tuple[float, Floats]:
        """Of the outcome under the combined doses; and each unit's influence on it."""
        study = self.models.study
        coefficients, directions = self._regression
        of_dose, of_others = np.split(coefficients, [len(coefficients) - self.others.shape[1]])
        shift = self.others @ of_others
        shares = study.weights / study.weights.sum()
        values = np.zeros(len(study))
        all_slopes = np.zeros(len(study))
        gradient = np.zeros(len(of_dose))
        for doses, factor in combination:
            means, slopes = self._head_at(doses)
            terms = self._dose_terms(doses)
            values += factor * (means + slopes * (terms @ of_dose + shift))
            all_slopes += factor * slopes
            gradient += factor * (shares * slopes) @ terms
        gradient = np.r_[gradient, (shares * all_slopes) @ self.others]
        value, of_people = study.sampling.mean(values, study.weights)
        return value, of_people + study.sampling.by_unit(directions @ gradient)

    def _head_at(self, doses: Floats) -> tuple[Floats, Floats]:
        link = self.head.link
        means = link.inverse(self.head.linked(self.levels, self.variation, doses))
        return means, link.slope(means)

    def _dose_terms(self, doses: Floats) -> Floats:
        scale = self.head.scale
        basis = scale.basis(doses)
        shapes = np.broadcast_to(basis, (len(self.levels), basis.shape[1]))
        return np.hstack([shapes, scale.standardised(doses)[:, None] * self.modifiers])

    @cached_property
    def _regression(self) -> tuple[Floats, Floats]:
        """One step of Newton's method from the head: the coefficients, and people's influences."""
        study = self.models.study
        weights = self.models.weights
        means, slopes = self._head_at(study.doses)
        design = np.hstack([self._dose_terms(study.doses), self.others])
        precisions = weights * slopes
        gram = (design.T * precisions) @ design
        units = np.sqrt(np.diag(gram)).clip(1e-150)
        inverse = np.linalg.pinv(gram / np.outer(units, units), rcond=1e-10, hermitian=True)
        directions = design @ (inverse / np.outer(units, units))
        errors = weights * np.nan_to_num(study.y - means)
        coefficients = errors @ directions
        errors -= precisions * (design @ coefficients)
        directions *= _restored(errors, design, directions, precisions, study.sampling)[:, None]
        return coefficients, directions


def _restored(
    errors: Floats, design: Floats, directions: Floats, precisions: Floats, sampling: Sampling
) -> Floats:
    """A fit draws near to people with much leverage (HC2), and nearer to such clusters (CR3)."""
    leverage = precisions * np.einsum("ij,ij->i", directions, design)
    restored = errors / (1 - leverage).clip(_LEAST_LEFT) ** 0.5
    if sampling.clusters is None or sampling.strata is not None:
        return restored
    for cluster in np.flatnonzero(sampling.by_unit(leverage) > _MUCH_LEVERAGE):
        rows = np.flatnonzero(sampling.clusters == cluster)
        weighted = precisions[rows, None] * design[rows]
        # Woodbury's identity keeps this to the size of the coefficients.
        inner = (1 + _LEAST_LEFT) * np.eye(design.shape[1]) - directions[rows].T @ weighted
        moved = weighted @ np.linalg.solve(inner, directions[rows].T @ errors[rows])
        restored[rows] = errors[rows] + moved
    return restored


def _closest(x: Floats, models: DoseModels) -> Ints:
    """The columns that go most with the dose and the outcome, where there are too many for all."""
    most = int(_MOST_COLUMNS * models.study.seen.sum())
    baseline, expected = np.abs(models.held_out[:, :2].T @ x)
    return np.sort(np.argsort(-(baseline * expected).round(9), kind="stable")[:most])


@dataclass(frozen=True)
class Curve:
    """From one `Corrected`, or from one for each imputation."""

    parts: Sequence[Corrected]

    def at(self, dose: float) -> Estimate:
        support = self.parts[0].models.study.outcome.support
        return self._pooled([(np.array([dose]), 1.0)]).within(support)

    def between(self, doses: Floats, against: Floats) -> Estimate:
        """The mean effect of some doses against others, with one for all or one for each."""
        return self._pooled([(doses, 1.0), (against, -1.0)])

    @cached_property
    def at_nodes(self) -> Floats:
        nodes = self.parts[0].head.scale.nodes[:, None]
        return np.mean([[part.mean([(a, 1.0)])[0] for a in nodes] for part in self.parts], axis=0)

    @cached_property
    def slope(self) -> Estimate:
        """Of the least-squares line through the curve, at the doses that people had."""
        study = self.parts[0].models.study
        nodes = self.parts[0].head.scale.nodes
        centred = study.doses - weighted_mean(study.doses, study.weights)
        pulls = study.weights * centred / (study.weights @ centred**2)
        # Each person's pull is shared between the nodes on either side of their dose.
        places = np.interp(study.doses, nodes, np.arange(len(nodes)))
        below = places.astype(int).clip(max=len(nodes) - 2)
        upper = places - below
        factors = np.bincount(np.r_[below, below + 1], np.r_[pulls * (1 - upper), pulls * upper])
        heights = np.interp(study.doses, nodes, self.at_nodes)
        off_line = heights - weighted_mean(heights, study.weights) - (pulls @ heights) * centred
        of_doses = study.sampling.by_unit(pulls * off_line)
        return self._pooled(list(zip(nodes[:, None], factors, strict=True)), of_doses)

    @cached_property
    def pvalue(self) -> float:
        """Of a Wald test that the curve is flat, with Hotelling's correction."""
        scale = self.parts[0].head.scale
        sampling = self.parts[0].models.study.sampling
        first, *doses = np.r_[scale.knots, scale.piles][:, None]
        values = []
        covariances = []
        dfs: list[float] = []
        for part in self.parts:
            own, influences = zip(
                *(part.mean([(a, 1.0), (first, -1.0)]) for a in doses), strict=True
            )
            values.append(own)
            covariances.append(sampling.covariance(np.array(influences)))
            dfs += map(self._df, influences)
        covariance = np.mean(covariances, axis=0)
        if len(values) > 1:  # Rubin's rules.
            covariance = covariance + (1 + 1 / len(values)) * np.cov(np.transpose(values))
        gaps = np.mean(values, axis=0)
        wald = gaps @ np.linalg.pinv(covariance) @ gaps
        df = np.mean(dfs)
        spare = max(df - len(gaps) + 1, 1)
        return float(scipy.stats.f.sf(wald * spare / (df * len(gaps)), len(gaps), spare))

    def _pooled(
        self, combination: list[tuple[Floats, float]], more: Floats | float = 0.0
    ) -> Estimate:
        """`more` are further influences."""
        sampling = self.parts[0].models.study.sampling
        estimates = []
        for part in self.parts:
            value, influence = part.mean(combination)
            influence = influence + more
            estimates.append(
                Estimate(value, sampling.variance(influence) ** 0.5, self._df(influence))
            )
        return replace(pool(estimates, is_imputed=True), influence=None)

    def _df(self, influence: Floats) -> float:
        """Fewer where a few units, as at far doses, hold most of the variance."""
        most = self.parts[0].models.study.sampling.df
        return max(min(most, 3 * effective_size(influence**2 + 1e-150)), 1)
