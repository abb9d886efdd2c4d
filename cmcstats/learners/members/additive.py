"""Linear, additive and multiplicative models."""

from dataclasses import dataclass, field, replace

import numpy as np

from cmcstats.arrays import Floats, Ints
from cmcstats.learners.crossfit import CACHED_ROWS, chunks
from cmcstats.learners.members.sample import Candidates, Sample
from cmcstats.learners.members.shrinkage import LinkName, inverse_link, shrinkage_path
from cmcstats.sizes import FINE_SAMPLE, MANY_COLUMNS

# A fit costs rows times columns squared, and gains little beyond these.
_MOST_CURVED_COLUMNS = 30
_MOST_PAIRED_COLUMNS = 150
_MOST_PAIRS = 45
# Products of rare values would otherwise rest on a person or two.
REACH = 3.0
_KNOT_LEVELS = np.array([0.03, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97])


@dataclass(frozen=True)
class Basis:
    """Straight lines in some columns, and bends at knots in some."""

    straight: Ints
    bent: Ints
    knots: Floats
    pairs: Ints = field(default_factory=lambda: np.empty((2, 0), dtype=int))

    @classmethod
    def choose(cls, sample: Sample, *, curved: bool) -> "Basis":
        straight = sample.strongest_columns(MANY_COLUMNS)
        bent: list[int] = []
        knots: list[float] = []
        if curved:
            ordered = np.sort(sample.x, axis=0)
            has_middle = ((ordered > ordered[0]) & (ordered < ordered[-1])).any(axis=0)
            for column in sample.strongest_columns(_MOST_CURVED_COLUMNS, among=has_middle):
                values = ordered[:, column]
                inner = values[(values > values[0]) & (values < values[-1])]
                places = np.unique(inner[(_KNOT_LEVELS * len(inner)).astype(int)])
                bent += [column] * len(places)
                knots += list(places)
        return cls(straight, np.array(bent, dtype=int), np.array(knots))

    def __call__(self, x: Floats) -> Floats:
        columns = x.T
        features = columns[np.concatenate([self.straight, self.bent, self.pairs[0]])]
        first_product = len(self.straight) + len(self.bent)
        bends = features[len(self.straight) : first_product]
        products = features[first_product:]
        # Each bend opens away from the centre, so that it leaves the straight line there alone.
        bends -= self.knots[:, None]
        bends *= np.where(self.knots < 0, -1.0, 1.0)[:, None]
        np.maximum(bends, 0, out=bends)
        if len(products):
            products[:] = products.clip(-REACH, REACH) * columns[self.pairs[1]].clip(-REACH, REACH)
        return features.T


@dataclass(frozen=True)
class Regression:
    basis: Basis
    path: Floats
    link: LinkName
    offset: float
    sign: float
    index_range: tuple[Floats, Floats]

    def predict(self, x: Floats) -> Floats:
        sums = [self.basis(x[rows]) @ self.path[1:] for rows in chunks(len(x), CACHED_ROWS)]
        index = self.path[0] + np.concatenate(sums)
        return self.offset + self.sign * inverse_link(self.link, index.clip(*self.index_range))


def linear(sample: Sample) -> Regression:
    sample = sample.at_most(FINE_SAMPLE)
    return _fit(sample, Basis.choose(sample, curved=False))


def additive(sample: Sample) -> Regression:
    sample = sample.at_most(FINE_SAMPLE)
    return _fit(sample, Basis.choose(sample, curved=True))


def interacting(sample: Sample) -> Candidates:
    """The additive model, and the same with the products that best explain what it misses."""
    sample = sample.at_most(FINE_SAMPLE)
    plain = additive(sample)
    columns = sample.strongest_columns(_MOST_PAIRED_COLUMNS)
    if len(columns) < 2:
        return Together(plain, plain)
    x = sample.x[:, columns].clip(-REACH, REACH)
    scores = (sample.weights * (sample.y - plain.predict(sample.x)[:, 1]))[:, None] * x
    strength = (scores.T @ x) ** 2 / ((scores**2).T @ x**2 + 1e-12)
    pairs = np.array(np.triu_indices(len(columns), 1))
    strength = strength[*pairs].round(6)
    # Keep the products that are stronger than the best of so many would be by chance.
    order = np.argsort(-strength, kind="stable")[:_MOST_PAIRS]
    chosen = order[strength[order] > 2 * np.log(len(strength) + 1)]
    if not len(chosen):
        return Together(plain, plain)
    return Together(plain, _fit(sample, replace(plain.basis, pairs=columns[pairs[:, chosen]])))


@dataclass(frozen=True)
class Together:
    first: Regression
    second: Regression

    def predict(self, x: Floats) -> Floats:
        first = self.first.predict(x)
        return np.hstack([first, first if self.second is self.first else self.second.predict(x)])


def multiplicative(sample: Sample) -> Regression:
    """Covariates that multiply the outcome, as they often do for costs, counts and spreads."""
    sample = sample.at_most(FINE_SAMPLE)
    # Measure from the end of the shorter tail, so that the outcome's own zero does not matter.
    sign = -1.0 if sample.weights @ sample.y**3 < 0 else 1.0
    # The origin lies just under nearly all outcomes, in standard deviations from their mean.
    origin = min(float(np.quantile(sign * sample.y, 0.02)), -0.1) - 0.1
    return _fit(sample, Basis.choose(sample, curved=False), (sign * origin, sign))


def _fit(sample: Sample, basis: Basis, log_from: tuple[float, float] | None = None) -> Regression:
    """`log_from` asks for a log link, on the outcome's distance from an offset, times a sign."""
    offset, sign = log_from or (0.0, 1.0)
    link: LinkName = "log" if log_from else "identity"
    link = "logit" if sample.binary else link
    features = basis(sample.x)
    n_columns = sample.x.shape[1]
    n_pairs = basis.pairs.shape[1]
    kinds = np.repeat([0, 1, 2], [len(basis.straight), len(basis.bent), n_pairs])
    terms = np.r_[basis.straight, n_columns + basis.bent, 2 * n_columns + np.arange(n_pairs)]
    y = sign * (sample.y - offset)
    path = shrinkage_path(features, kinds, terms, y, sample.weights, link)
    index = path[0] + features @ path[1:]
    # Extrapolate a little beyond the training rows, but never explosively.
    margin = np.ptp(index, axis=0) * (0.25 if link == "log" else 1)
    index_range = (index.min(axis=0) - margin, index.max(axis=0) + margin)
    return Regression(basis, path, link, offset, sign, index_range)
