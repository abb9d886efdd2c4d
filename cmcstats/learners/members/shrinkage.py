"""Generalised ridge regression whose penalties are learnt from the evidence (MacKay, 1992)."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.linalg import LinAlgError
from scipy.linalg.lapack import dtrtri
from scipy.special import expit, logit

from cmcstats.arrays import Floats, Ints

LinkName = Literal["identity", "logit", "log"]

# In multiples of the total weight: a penalty that leaves nothing of a coefficient.
_PRUNED = 1e6
_LEAST_PENALTY = 1e-4
# On the link's scale. A longer Newton step can overshoot where the link is steep.
_LONGEST_STEP = 3
# The curvature is most of the cost, and is kept until someone's index has moved this far.
_STALE = 0.5


def inverse_link(link: LinkName, index: Floats) -> Floats:
    if link == "logit":
        return expit(index)
    return np.exp(index.clip(-30, 30)) if link == "log" else index


def shrinkage_path(
    features: Floats, kinds: Ints, terms: Ints, y: Floats, weights: Floats, link: LinkName
) -> Floats:
    """Fit from dense to sparse; each column of the result is an intercept and its coefficients.

    Features of one kind first share a penalty. Then each term gets its own, which removes the
    useless ones, and last these are stiffened, which removes the doubtful ones.
    """
    design = np.column_stack([np.ones(len(y)), features])
    mean = np.average(y, weights=weights)
    coefficients = np.zeros(design.shape[1])
    coefficients[0] = {"identity": float, "logit": logit, "log": np.log}[link](mean)
    system = _Quadratic.around(coefficients, design, y, weights, link)
    penalties = np.full(features.shape[1], max(features.shape[1], 10), dtype=float)
    if link != "logit":
        penalties *= system.gram[0, 0] / weights.sum()
    path = []
    moved = 0.0
    for groups, stiffness, rounds in ((kinds, 1.0, 5), (terms, 1.0, 4), (terms, 2.0, 4)):
        for _ in range(rounds):
            solution, used = system.solve(penalties)
            noise = 1.0 if link == "logit" else system.noise(solution, weights.sum() - used.sum())
            signal = np.bincount(groups, solution[1:] ** 2) + 1e-12
            updated = stiffness * noise * (np.bincount(groups, used) + 1e-6) / signal
            penalties = updated[groups].clip(_LEAST_PENALTY, _PRUNED * system.gram[0, 0])
            if link == "identity":
                coefficients = solution
            else:
                step = solution - coefficients
                reach = np.abs(design @ step).max()
                coefficients = coefficients + step * _LONGEST_STEP / max(reach, _LONGEST_STEP)
                moved += reach
                gram = system.gram if moved < _STALE else None
                if gram is None:
                    moved = 0.0
                system = _Quadratic.around(coefficients, design, y, weights, link, gram)
        path.append(coefficients)
    return np.column_stack(path)


@dataclass(frozen=True)
class _Quadratic:
    """The least-squares problem that approximates the loss near some coefficients."""

    gram: Floats
    moment: Floats
    total: float

    @classmethod
    def around(
        cls,
        coefficients: Floats,
        design: Floats,
        y: Floats,
        weights: Floats,
        link: LinkName,
        gram: Floats | None = None,
    ) -> "_Quadratic":
        """The approximation at `coefficients`.

        Reusing an earlier `gram` changes the steps, but not where they lead.
        """
        mean = inverse_link(link, design @ coefficients)
        slope = {"identity": np.ones_like(mean), "logit": mean * (1 - mean), "log": mean}[link]
        slope = slope.clip(1e-6)
        root = np.sqrt(weights * (slope if link == "logit" else slope**2))
        if gram is None:
            scaled = design * root[:, None]
            gram = scaled.T @ scaled
        residuals = root * (y - mean) / slope
        fitted = gram @ coefficients
        gradient = (root * residuals) @ design
        total = residuals @ residuals + coefficients @ (fitted + 2 * gradient)
        return cls(gram, fitted + gradient, float(total))

    def solve(self, penalties: Floats) -> tuple[Floats, Floats]:
        """The coefficients, and the degrees of freedom that each feature uses."""
        diagonal = np.diag(self.gram)
        ridge = np.concatenate([[0], penalties]) + 1e-10 * diagonal + 1e-12
        # Leave out the features whose penalty dwarfs their data, which makes later rounds fast.
        live = np.flatnonzero(ridge < 1e3 * diagonal + 1e-9)
        system = self.gram.take(live, axis=0).take(live, axis=1) + np.diag(ridge[live])
        lower = np.linalg.cholesky(system)
        whitener, failure = dtrtri(lower, lower=True)
        if failure:
            raise LinAlgError(f"LAPACK could not invert a Cholesky factor: code {failure}.")
        solution = np.zeros(len(ridge))
        used = np.zeros(len(ridge))
        solution[live] = whitener.T @ (whitener @ self.moment[live])
        used[live] = 1 - ridge[live] * (whitener**2).sum(axis=0)
        return solution, used[1:].clip(0)

    def noise(self, solution: Floats, df: float) -> float:
        """The residual variance at `solution`."""
        squares = self.total - 2 * solution @ self.moment + solution @ self.gram @ solution
        return max(float(squares), 1e-12 * self.total) / max(df - 1, 1)
