"""Algorithms 1 to 5 of Jonkers et al. (2024), line by line and one person at a time, on crepes.

It shares no code with the package. The spread is constant (the paper's adaptive=False).
"""

import numpy as np
from crepes import ConformalPredictiveSystem
from sklearn.base import clone


def split(rows, rng):
    shuffled = rng.permutation(rows)
    held_out = round(len(rows) / 4)
    return shuffled[held_out:], shuffled[:held_out]


class LiteralLearner:
    def __init__(self, kind, estimator, *, pseudo=True, n_draws=100, seed=0):
        self.kind, self.estimator, self.pseudo, self.n_draws = kind, estimator, pseudo, n_draws
        self.rng = np.random.default_rng(seed)

    def fit(self, x, y, w, parts=None):
        """`parts` fixes the proper training, nuisance calibration and calibration rows."""
        if parts is None:
            training, calibration = split(np.arange(len(y)), self.rng)
            parts = (*split(training, self.rng), calibration)
        proper, nuisance, calibration = parts
        if self.kind == "S":
            self.shared = clone(self.estimator).fit(np.c_[x, w][proper], y[proper])
        else:
            arms = [proper[w[proper] == arm] for arm in (0, 1)]
            self.models = [clone(self.estimator).fit(x[rows], y[rows]) for rows in arms]
        self.systems = []
        for arm in (0, 1):
            rows = nuisance[w[nuisance] == arm]
            self.systems.append(ConformalPredictiveSystem().fit(y[rows] - self.mean(x[rows], arm)))
        stand_ins = self.sample(x[calibration], y[calibration], w[calibration])
        if self.kind == "X":
            training = np.r_[proper, nuisance]
            targets = self.sample(x[training], y[training], w[training])
            self.second = clone(self.estimator).fit(x[training].repeat(self.n_draws, 0), targets)
        residuals = stand_ins - self.predict(x[calibration].repeat(self.n_draws, 0))
        self.system = ConformalPredictiveSystem().fit(residuals)
        return self

    def mean(self, x, arm):
        if self.kind == "S":
            return self.shared.predict(np.c_[x, np.full(len(x), arm)])
        return self.models[arm].predict(x)

    def sample(self, x, y, w):
        """Algorithms 1 and 3."""
        stand_ins = []
        for i in range(len(x)):
            outcomes = [
                y[i] if self.pseudo and w[i] == arm else self.draw(x[[i]], arm) for arm in (0, 1)
            ]
            stand_ins.append(outcomes[1] - outcomes[0])
        return np.concatenate(stand_ins)

    def draw(self, person, arm):
        m = len(self.systems[arm].alphas)
        percentiles = self.rng.uniform(100 / (1 + m), 100 * m / (1 + m), self.n_draws)
        mean = self.mean(person, arm)
        return self.systems[arm].predict(mean, higher_percentiles=list(percentiles)).ravel()

    def predict(self, x):
        return self.second.predict(x) if self.kind == "X" else self.mean(x, 1) - self.mean(x, 0)

    def interval(self, x, alpha):
        return self.system.predict(
            self.predict(x), lower_percentiles=50 * alpha, higher_percentiles=100 - 50 * alpha
        )
