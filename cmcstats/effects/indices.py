"""Indices: the few numbers that a head knows of a person, each learned out of fold.

An index is a weighted sum of the columns of some cross-fitted regressions. So indices can be
combined freely, and a new person's still take only one pass through each regression.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cmcstats.arrays import Floats, average
from cmcstats.data.study import Pair, Study
from cmcstats.functions import Affine, Columns, Constant, Layered, Predictor, Transformed
from cmcstats.learners.crossfit import HeldOutFit, final_model
from cmcstats.nuisance.arms import common_rows


@dataclass(frozen=True, eq=False)
class Source:
    """A regression whose columns have a mean of 0.

    `final` is its model for new people, and `by_fold` are the first repeat's single models.
    They see the covariates, followed by any `inputs`.
    """

    final: Predictor
    by_fold: list[Predictor]
    inputs: Sequence["Index"] = ()


@dataclass(frozen=True)
class Index:
    """`held_out` has a value for each person in the fit. `terms` weight each source's columns."""

    held_out: Floats
    terms: dict[Source, Floats]

    @classmethod
    def absent(cls, n_people: int) -> "Index":
        return cls(np.zeros(n_people), {})

    @classmethod
    def combined(cls, parts: Sequence["Index"], factors: Sequence[float] | Floats) -> "Index":
        terms: dict[Source, Floats] = {}
        for part, factor in zip(parts, factors, strict=True):
            for source, weights in part.terms.items():
                terms[source] = terms.get(source, 0) + factor * weights
        held_out = np.column_stack([part.held_out for part in parts]) @ np.asarray(factors)
        return cls(held_out, {source: each for source, each in terms.items() if each.any()})

    @classmethod
    def mean(cls, parts: Sequence["Index"]) -> "Index":
        return cls.combined(parts, np.full(len(parts), 1 / len(parts)))

    def times(self, factor: float) -> "Index":
        return Index.combined([self], [factor])


def centred_indices(repeats: list[HeldOutFit], x: Floats, contrasts: Floats) -> list[Index]:
    """An index for each row of `contrasts`, which weights the columns of a regression on `x`.

    Every fold's model gets a mean of 0, since their differences would give a fold's own away.
    """
    if not x.shape[1]:
        return [Index.absent(len(x))] * len(contrasts)
    sample = x[common_rows(len(x))]
    held_out = []
    centred = []
    for repeat in repeats:
        fit = repeat.fit
        levels = np.array([model.predict(sample).mean(axis=0) for model in fit.models])
        held_out.append(repeat.held_out - levels[fit.folds.labels])
        centred.append(replace(fit, models=list(map(_less, fit.models, levels))))
    source = Source(final_model(centred), list(centred[0].models))
    columns = average(held_out).reshape(len(x), -1)
    return [Index(columns @ weights, {source: weights}) for weights in contrasts]


def _less(model: Predictor, level: Floats) -> Predictor:
    return Transformed(model, (Affine(intercept=-level),))


def held_out_between(by_comparison: list[Index], pair: Pair) -> Floats:
    """From each arm's held-out index against the control, that for any two arms."""
    control, treated = (by_comparison[arm - 1].held_out if arm else 0.0 for arm in pair)
    return np.subtract(treated, control)


@dataclass(frozen=True)
class Indexer:
    """Gives new people their indices: people x indices, or people x `n_causes` x indices.

    The `function`'s last `n_std_errs` columns are no indices, but the variation's standard errors.
    """

    function: Predictor
    n_causes: int | None = None
    n_std_errs: int = 0

    @classmethod
    def of(
        cls, indices: list[Index], std_errs: Sequence[Index] = (), fold: int | None = None
    ) -> "Indexer":
        """From the sources' models for new people, or those of one `fold`."""
        wanted = [*indices, *std_errs]
        later = {source: width for source, width in _widths(wanted).items() if source.inputs}
        needed = _widths([*wanted, *(index for source in later for index in source.inputs)])
        first = {source: width for source, width in needed.items() if not source.inputs}

        def model(source: Source) -> Predictor:
            return source.final if fold is None else source.by_fold[fold]

        columns: Predictor = Columns(list(map(model, first))) if first else Constant(np.zeros(0))
        if later:
            columns = Layered(columns, [(model(s), _slopes(s.inputs, first)) for s in later])
        function = Transformed(columns, (Affine(_slopes(wanted, first | later)),))
        return cls(function, n_std_errs=len(std_errs))

    def __call__(self, x: Floats, propensity: Floats) -> Floats:
        return self.with_std_errs(x, propensity)[0]

    def with_std_errs(self, x: Floats, propensity: Floats) -> tuple[Floats, Floats]:
        columns = self.function.predict(x)
        values, std_errs = np.split(columns, [columns.shape[1] - self.n_std_errs], axis=1)
        if self.n_causes is None:
            return _with_propensity(values, propensity), std_errs
        by_cause = np.split(values, self.n_causes, axis=1)
        return np.stack([_with_propensity(each, propensity) for each in by_cause], axis=1), std_errs


def _widths(indices: Sequence[Index]) -> dict[Source, int]:
    """The number of columns of each source that the indices use."""
    return {source: len(each) for index in indices for source, each in index.terms.items()}


def _slopes(indices: Sequence[Index], widths: dict[Source, int]) -> Floats:
    """The sources' columns x the indices."""
    blocks = [
        np.column_stack([index.terms.get(source, np.zeros(width)) for index in indices])
        for source, width in widths.items()
    ]
    return np.vstack([np.zeros((0, len(indices))), *blocks])


def variances_by_arm(std_errs: Floats, n_arms: int) -> Floats:
    """People x arms, with 0 for the control. The columns run through the other arms in turn."""
    by_search = std_errs.reshape(len(std_errs), std_errs.shape[1] // (n_arms - 1), n_arms - 1)
    return np.insert((by_search**2).sum(axis=1), 0, 0, axis=1)


def _with_propensity(values: Floats, propensity: Floats) -> Floats:
    """In the order that `IndexColumns` names."""
    return np.column_stack([values[:, 0], propensity[:, 1:], values[:, 1:]])


@dataclass(frozen=True)
class Indices:
    """All of a person's indices but the propensities.

    The `baseline` and any `others` bear on the outcome in every arm. Each arm but the control has
    a `variation`, which is how far the person's effect lies from the shared one, and one more
    index. For hazards that is the effect's timing. Cells use the first alone, as the spread.
    """

    baseline: Index
    variation: list[Index]
    spread_or_timing: list[Index]
    others: list[Index]

    @classmethod
    def constant(cls, study: Study, baseline: Index, others: Sequence[Index] = ()) -> "Indices":
        """Those under which everyone has the same effect."""
        absent = [Index.absent(len(study))] * (study.n_arms - 1)
        return cls(baseline, absent, absent, list(others))

    @classmethod
    def pooled(cls, repeats: list["Indices"]) -> "Indices":
        def means(by_repeat: list[list[Index]]) -> list[Index]:
            return list(map(Index.mean, zip(*by_repeat, strict=True)))

        return cls(
            Index.mean([each.baseline for each in repeats]),
            means([each.variation for each in repeats]),
            means([each.spread_or_timing for each in repeats]),
            means([each.others for each in repeats]),
        )

    def with_spread(self, spread: Index) -> "Indices":
        return replace(self, spread_or_timing=[spread, *self.spread_or_timing[1:]])

    @property
    def every(self) -> list[Index]:
        return [self.baseline, *self.variation, *self.spread_or_timing, *self.others]

    def indexer(self, std_errs: Sequence[Index] = (), fold: int | None = None) -> Indexer:
        return Indexer.of(self.every, std_errs, fold)

    def held_out(self, propensity: Floats) -> Floats:
        """People x indices."""
        values = np.column_stack([index.held_out for index in self.every])
        return _with_propensity(values, propensity)


@dataclass(frozen=True)
class IndicesByCause:
    """Those for the hazard of the event, and then for that of any competing one."""

    causes: list[Indices]

    @property
    def baseline(self) -> Index:
        return self.causes[0].baseline

    def indexer(self, std_errs: Sequence[Index] = ()) -> Indexer:
        every = [index for cause in self.causes for index in cause.every]
        return replace(Indexer.of(every, std_errs), n_causes=len(self.causes))

    def held_out(self, propensity: Floats) -> Floats:
        """People x causes x indices."""
        return np.stack([cause.held_out(propensity) for cause in self.causes], axis=1)
