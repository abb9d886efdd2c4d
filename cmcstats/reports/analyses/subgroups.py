"""Average effects within groups, a test of whether they differ, and a forest plot."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy

from cmcstats.arrays import Floats, effective_size
from cmcstats.data.read import labels
from cmcstats.data.sampling import Sampling
from cmcstats.data.study import ARMS, CONTROL, TREATED, Study
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, REFERENCE, Axes, Figure
from cmcstats.display.small_cells import (
    Count,
    render,
)
from cmcstats.display.tables import Report, Row, Table
from cmcstats.display.wording import level, p_equals, ratio
from cmcstats.estimation.averages import Contrast, average_effect
from cmcstats.estimation.estimates import UNKNOWN, Estimate
from cmcstats.estimation.grouping import MISSING, groups_of, imputed_groups
from cmcstats.fitting.fit import Fit
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION
from cmcstats.nuisance.scores.doubly_robust import PooledScores
from cmcstats.outcomes import Outcome
from cmcstats.reports.kinds import presenter_for, units_of

# Each group's label and rows. For an imputed covariate, the rows are a list by imputation.
Groups = Sequence[tuple[Any, Any]]

ENDS = ["estimate", "ci_lower", "ci_upper"]
LEAST_IN_GROUP_ARM = 5
_LEAST_SHARE = 0.01
_TOO_SMALL = Contrast([UNKNOWN, UNKNOWN], UNKNOWN, UNKNOWN)


class SubgroupReport(Report):
    """`pvalue` tests equal differences, and `ratio_pvalue` equal ratios of the means or risks.

    `relative_pvalue` tests equal odds or hazard ratios, where the outcome has those.
    """

    def __init__(self, fit: Fit, by: str, groups: Groups, alpha: float, caveat: str = "") -> None:
        self._words = fit.cohort.label.flag_words(by, {group for group, _ in groups} - {MISSING})
        self._outcome = fit.outcome
        self._units = units_of(fit)
        self.by = fit.cohort.label(by)
        self.by_in_sentence = fit.cohort.label.in_sentence(by)
        self._alpha = alpha
        self._overall = fit.averages["ATE"].difference.value
        # The folds' models each learn from the people whom the others predict.
        is_own = by not in fit.cohort.covariates and _are_cut_from(fit.effects.reported, groups)
        self.frame, contrasts = subgroup_effects(fit.scores, groups, alpha, by_prediction=is_own)
        inflation = CROSS_FIT_INFLATION if is_own else 1.0

        def test(estimates: Iterable[Estimate]) -> float:
            pairs = zip(estimates, groups, strict=True)
            tested = [estimate for estimate, (label, _) in pairs if label != MISSING]
            return _test_equality(tested, fit.study.sampling, inflation)

        self.pvalue = test(contrast.difference for contrast in contrasts)
        self.ratio_pvalue = test(map(_log_ratio_to_test, contrasts))
        self.relative_pvalue = self.ratio_pvalue
        if "events_treated" in self.frame:
            relatives = [
                UNKNOWN if contrast is _TOO_SMALL else fit.relative_in(contrast, rows)
                for contrast, (_, rows) in zip(contrasts, groups, strict=True)
            ]
            self.relative_pvalue = test(relatives)
            if is_own:
                relatives = [replace(each, std_err=inflation * each.std_err) for each in relatives]
            self.frame[relative_columns(fit.outcome)] = [r.exponentiated(alpha) for r in relatives]
        presenter = presenter_for(fit.outcome)
        self.cautions = [caveat, presenter.caution]
        if is_own:
            self.cautions.append(
                "These groups follow the fit's own predictions, so the intervals and the tests "
                "allow for that."
            )
        if fit.whom is not None:
            self.cautions.append(f"Effects are for {fit.whom}. Counts and cuts are the study's.")
        if self.frame["estimate"].hasnans:
            self.cautions.append(
                f"A row is empty unless each arm has {LEAST_IN_GROUP_ARM} people, someone who was "
                "followed to any horizon, and two of any clusters"
                + ("." if fit.whom is None else "; or if the population has hardly any of them.")
            )
        notes = [self.tests, f"Contrast: {presenter.contrast}.", *self.cautions]
        title = f"{presenter.effect_title}, by {self.by_in_sentence}"
        super().__init__(title, [self._table()], notes)

    @classmethod
    def of_everyone(cls, fit: Fit, alpha: float) -> "SubgroupReport":
        return cls(fit, "", [("Everyone", np.arange(len(fit.study)))], alpha)

    @property
    def tests(self) -> str:
        words = presenter_for(self._outcome).words
        pvalues = {f"{words.effect}s": self.pvalue}
        if self._outcome.has_ratio:
            pvalues[f"{words.ratio}s"] = self.ratio_pvalue
        if "events_treated" in self.frame:
            pvalues[f"{words.relative}s"] = self.relative_pvalue
        tests = [f"equal {name}: {p_equals(p)}." for name, p in pvalues.items()]
        return "Test of " + " Of ".join(tests)

    def group_name(self, group: Any) -> str:
        return self._words.get(group, str(group))

    def plot(self, ax: Axes | None = None, *, masked: bool = False) -> Figure:
        frame = self.frame
        labels = [
            f"{self.group_name(group)} (n={render(Count(n), masked=masked)}"
            f"{', too few' if np.isnan(estimate) else ''})"
            for group, n, estimate in frame[["group", "n", "estimate"]].itertuples(index=False)
        ]
        ax = figures.row_axes(ax, labels)
        bars = figures.error_bars(frame, "estimate")
        label = f"Estimate, {level(self._alpha)} confidence interval"
        ax.errorbar(frame["estimate"], frame.index, xerr=bars, fmt="s", color=BLUE, label=label)
        ax.axvline(self._overall, color=INK, linestyle=":", label="Everyone")
        ax.axvline(0, **REFERENCE)
        presenter = presenter_for(self._outcome)
        presenter.scale(ax.xaxis)
        title = f"Average effects by {self.by_in_sentence}"
        return figures.finish(ax, title, presenter.effect_axis, "")

    def _table(self) -> Table:
        outcome = self._outcome
        words = presenter_for(outcome).words
        rows: list[Row] = []
        header = [self.by, "n", words.estimate_header, "SE", *[words.ratio] * outcome.has_ratio]
        for group, (_, row) in zip(self.frame["group"], self.frame.iterrows(), strict=True):
            cells = [self._units.effect(*row[ENDS]), self._units.number(row["std_err"])]
            if outcome.has_ratio:
                cells.append(ratio(*row[_ratio_columns(outcome)]))
            rows.append((self.group_name(group), Count(row["n"]), *cells))
        title = f"Average effects, with {level(self._alpha)} confidence intervals"
        return Table(title, header, rows)


def subgroup_effects(
    scores: PooledScores, groups: Groups, alpha: float, *, by_prediction: bool = False
) -> tuple[pd.DataFrame, list[Contrast]]:
    """A frame with each group's counts and effects, and each group's contrast.

    Groups made `by_prediction` stray further from the average, so their rows' intervals are wider.
    """
    records = []
    contrasts = []
    outcome = cast(Outcome, scores.study.outcome)
    for label, rows in groups:
        part = scores.take(rows)
        contrast = _TOO_SMALL
        if _is_estimable(part) and not _is_absent(part, scores):
            contrast = _effect_in(scores.subgroup(rows), scores.study)
        record = {"group": label, "n": len(part.study)}
        events = outcome.events(part.study)
        for arm, members, n_seen in zip(ARMS, part.study.assigned, part.study.sizes, strict=True):
            record[f"n_{arm}"] = int(members.sum())
            if events is not None:
                record[f"events_{arm}"] = int(events[members].sum())
                record[f"with_outcome_{arm}"] = n_seen
        gap = contrast.difference
        if by_prediction:
            straying = (1 - len(part.study) / len(scores.study)) * gap.std_err**2
            gap = gap.widened((CROSS_FIT_INFLATION**2 - 1) * straying)
        record |= gap.row(alpha)
        for arm, row in zip(ARMS, contrast.mean_rows(alpha), strict=True):
            names = (
                f"{presenter_for(outcome).words.mean}_{arm}",
                f"{arm}_ci_lower",
                f"{arm}_ci_upper",
            )
            record |= zip(names, row, strict=True)
        if outcome.has_ratio:
            record |= zip(_ratio_columns(outcome), contrast.ratio(alpha), strict=True)
        records.append(record)
        contrasts.append(contrast)
    return pd.DataFrame(records), contrasts


def covariate_groups(fit: Fit, name: str, column: pd.Series, n_parts: int = 4) -> Groups:
    """The groups by a column. An imputed covariate has each imputation's groups."""
    imputations = _imputations(fit, name, column)
    if imputations and fit.cohort.is_code(name):
        imputations = [each.astype("category") for each in imputations]
    if imputations:
        return imputed_groups(name, imputations, n_parts)
    return groups_of(name, column, n_parts)


def covariate_values(fit: Fit, name: str, column: pd.Series) -> list[Floats]:
    """A numeric covariate's values, in each repeat."""
    by_repeat = _imputations(fit, name, column) or [column] * len(fit.scores.repeats)
    return [each.to_numpy() for each in by_repeat]


def _imputations(fit: Fit, name: str, column: pd.Series) -> list[pd.Series]:
    """The column in each imputation. Empty unless it is a covariate that was imputed.

    Values that were computed from a covariate may bear its name, and are not imputed.
    """
    imputations = fit.scores.imputations(name)
    if not imputations:
        return []
    own, given = (
        each.dropna().astype(object).map(labels.label)
        for each in (fit.cohort.covariates[name], column)
    )
    return imputations if own.equals(given) else []


def relative_columns(outcome: Outcome) -> list[str]:
    """Those of the odds ratio, the hazard ratio or the ratio of means, and of its limits."""
    if not outcome.has_events:
        return _ratio_columns(outcome)
    name = presenter_for(outcome).words.relative.replace(" ", "_")
    return [name, f"{name}_ci_lower", f"{name}_ci_upper"]


def _ratio_columns(outcome: Outcome) -> list[str]:
    return [
        presenter_for(outcome).words.ratio.replace(" ", "_"),
        "ratio_ci_lower",
        "ratio_ci_upper",
    ]


def _are_cut_from(predicted: Floats, groups: Groups) -> bool:
    """Whether each group has its own stretch of the predictions."""
    parts = [predicted[rows] for label, rows in groups if label != MISSING]
    ranges = sorted((part.min(), part.max()) for part in parts)
    return len(ranges) > 1 and all(before[1] < after[0] for before, after in pairwise(ranges))


def _effect_in(part: PooledScores, everyone: Study) -> Contrast:
    """A group's average effect, widened where all its outcomes are equal."""
    contrast = average_effect(part)
    own = part.study.observed
    if cast(Outcome, own.outcome).events(own) is not None or np.ptp(own.y):
        return contrast
    # Equal outcomes show no variance. As for events, allow each arm one person who differs.
    gaps = everyone.observed.y - own.y[0]
    sizes = np.array([effective_size(own.weights[rows]) for rows in own.arms])
    variances = np.mean(gaps[gaps != 0] ** 2) / sizes**2
    means = list(map(Estimate.widened, contrast.means, variances))
    return replace(contrast, means=means, difference=contrast.difference.widened(variances.sum()))


def _log_ratio_to_test(contrast: Contrast) -> Estimate:
    """The log ratio for the test of equal ratios.

    A group in which only one arm has events has no ratio to print, but is strong evidence. Each
    mean is then kept at least half its standard error from 0, as by adding half an event.
    """
    control, treated = contrast.means
    if not (np.isnan(contrast.log_ratio.value) and control.limits[0] >= 0):
        return contrast.log_ratio
    values = np.array([control.value, treated.value])
    errors = np.array([control.std_err, treated.std_err])
    if not (errors.all() and (values > errors).any()):
        return UNKNOWN
    values = np.maximum(values, errors / 2)
    std_err = float(np.linalg.norm(errors / values))
    return Estimate(np.log(values[TREATED] / values[CONTROL]), std_err, contrast.difference.df)


def _is_estimable(part: PooledScores) -> bool:
    studies = [each.study for each in (part.repeats if part.is_imputed else part.repeats[:1])]
    arms = [study.sampling.take(rows) for study in studies for rows in study.arms]
    is_large = all(arm.n_people >= LEAST_IN_GROUP_ARM and arm.n_units > 1 for arm in arms)
    return is_large and cast(Outcome, part.study.outcome).is_estimable(part.study.observed)


def _is_absent(part: PooledScores, everyone: PooledScores) -> bool:
    """Whether another population, to which the scores are weighted, has hardly any such people."""
    own, whole = (each.repeats[0].population for each in (part, everyone))
    if own is None or whole is None:
        return False
    in_study = part.study.weights.sum() / everyone.study.weights.sum()
    return own.members.sum() / whole.members.sum() < min(_LEAST_SHARE, in_study / 10)


def _test_equality(estimates: list[Estimate], sampling: Sampling, inflation: float) -> float:
    """The p-value of a Wald test, allowing for shared clusters and for noisy variances."""
    known = [estimate for estimate in estimates if estimate.std_err > 0]
    if len(known) < 2:
        return np.nan
    variances, df = np.array([(estimate.std_err**2, estimate.df) for estimate in known]).T
    covariance = np.diag(variances)
    n_contrasts = len(known) - 1
    # Welch's analysis of variance.
    precisions = 1 / variances
    shares = precisions / precisions.sum()
    noise = ((1 - shares) ** 2 / df).sum() / (len(known) ** 2 - 1)
    shrinkage = 1 / (1 + 2 * (n_contrasts - 1) * noise)
    residual_df = 1 / (3 * noise + 1e-9)
    if influences := [e.influence for e in known if e.influence is not None]:
        unknown = np.zeros_like(influences[0])
        influences = [unknown if e.influence is None else e.influence for e in known]
        by_repeat = np.stack(influences, axis=1)
        covariance = np.mean([sampling.covariance(units) for units in by_repeat], axis=0)
        np.fill_diagonal(covariance, variances)
        # Hotelling's correction, where the groups share their clusters.
        spare = min(int(by_repeat.any(axis=(0, 1)).sum()), sampling.df + 1) - n_contrasts
        if spare < 1:
            return np.nan
        shrinkage = min(shrinkage, spare / (spare + n_contrasts - 1))
        residual_df = min(residual_df, spare)
    contrasts = np.diff(np.eye(len(known)), axis=0)
    gaps = contrasts @ [estimate.value for estimate in known]
    wald = gaps @ np.linalg.pinv(contrasts @ covariance @ contrasts.T) @ gaps / inflation**2
    return float(scipy.stats.f.sf(shrinkage * wald / n_contrasts, n_contrasts, residual_df))
