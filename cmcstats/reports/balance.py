"""Table 1, and how far weighting by the propensity evens out the arms."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import (
    Floats,
    Ints,
    effective_size,
    subsample,
    weighted_quantiles,
)
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.labels import label, to_number
from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display import figures, small_cells
from cmcstats.display.figures import REFERENCE, SERIES, Axes, Figure
from cmcstats.display.small_cells import FEWEST, HIDDEN
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import joined, number, percent
from cmcstats.estimation.grouping import MISSING
from cmcstats.fitting.fit import Analysis
from cmcstats.reports.flow import has_masked_loss

_SMDS = ["smd_before", "smd_after"]
_RATIOS = ["variance_ratio_before", "variance_ratio_after"]
_BY_ARM = ["{}", "{}_sd", "{}_median", "{}_q1", "{}_q3", "{}_weighted", "missing_{}", "n_{}"]
_MOST_PLOTTED_ROWS = 40
# Beyond this skewness, a mean and a standard deviation mislead.
_SKEWED = 1.0
_ROWS_FOR_QUARTILES = 200_000


class BalanceReport(Report):
    """`sample_sizes` has each arm's people, their effective number, and its largest weight."""

    def __init__(self, fit: Analysis, estimand: str = "ATE") -> None:
        cohort = fit.cohort
        weights = fit.scores.residual_weights(estimand)
        self._fit = fit
        self._arms = cohort.arm_labels
        self._estimand = estimand
        frame = self.frame = balance_frame(cohort, weights)
        sizes = self.sample_sizes = sample_sizes(fit, weights).set_axis(self._arms)
        weighted = fit.study.sampling.is_weighted
        if weighted:
            frame = _among_recorded(frame, self._arms)
        hidden = pd.DataFrame(
            {a: _hidden(frame, a, sizes["n"][a], weighted=weighted) for a in self._arms}, dtype=bool
        )
        compared = {name: frame[name].mask(hidden.any(axis=1)) for name in (*_SMDS, *_RATIOS)}
        self._shown = frame.assign(**compared)
        self._rows = list(
            zip(self._shown.to_dict("records"), hidden.to_dict("records"), strict=True)
        )
        self._names = pd.Series([self._name(row) for row, _ in self._rows], frame.index, object)
        tables = [self._baseline_table()]
        if not (fit.options.trial and np.allclose(frame[_SMDS[0]], frame[_SMDS[1]], atol=0.005)):
            tables.append(self._weighted_table())
        note = (
            f"{HIDDEN} would reveal fewer than {FEWEST} people." if hidden.to_numpy().any() else ""
        )
        if not frame.equals(self.frame):
            note += " Where so few lack a value, its levels' shares are of those who have one."
        super().__init__("Baseline characteristics by arm", tables, [note])

    def plot(self, ax: Axes | None = None) -> Figure:
        frame = self._shown.dropna(subset=_SMDS, how="all")
        gaps = frame[_SMDS].abs()
        kept = gaps.max(axis=1).nlargest(_MOST_PLOTTED_ROWS).index
        order = gaps.loc[kept, "smd_before"].sort_values(ascending=False).index
        ax = figures.row_axes(ax, self._names[order].tolist())
        before, after = gaps.loc[order].to_numpy().T
        rows = range(len(order))
        ax.plot(before, rows, linestyle="", label="Before weighting", **SERIES["control"])
        ax.plot(after, rows, linestyle="", label="After weighting", **SERIES["treated"])
        ax.axvline(0.1, **REFERENCE)
        ax.set_xlim(left=0)
        title = "Balance" if self._estimand == "ATE" else f"Balance for the {self._estimand}"
        if len(order) < len(frame):
            title += f": the {len(order)} largest of {len(frame)}"
        return figures.finish(ax, title, "Absolute standardised mean difference", "")

    def _baseline_table(self) -> Table:
        fit = self._fit
        arms = self._arms
        sizes = self.sample_sizes
        weighted = fit.study.sampling.is_weighted
        has_gaps = self.frame[[f"missing_{arm}" for arm in arms]].to_numpy().any()
        header = ["", *fit.cohort.arm_headings, *(["missing"] if has_gaps else []), "SMD"]
        rows = [["People", *map(str, sizes["n"])]]
        if weighted:
            rows.append(["Effective size", *(f"{size:.0f}" for size in sizes["effective_before"])])
        rows = [row + [""] * (len(header) - len(row)) for row in rows]
        for (row, hides), has_more in zip(
            self._rows, self.frame["variable"].duplicated(keep="last"), strict=True
        ):
            cells = [_cell(row, arm, arms, hidden=hides[arm], weighted=weighted) for arm in arms]
            gaps = ["" if has_more else _missing(row, sizes["n"])] if has_gaps else []
            rows.append([self._name(row), *cells, *gaps, number(row["smd_before"], 1)])
        kinds = ["mean (SD)", *(["median [quartiles]"] if self.frame["is_skewed"].any() else [])]
        note = f"Figures are {joined([*kinds, 'per cent' if weighted else 'n (%)'], 'or')}"
        note += ", with the sampling weights." if weighted else "."
        largest = "" if len(arms) == len(ARMS) else ", the largest between two arms"
        note += f" SMD: standardised mean difference{largest}."
        if has_gaps:
            whom = "whose value was imputed" if fit.options.keeps_gaps else "who were dropped"
            note += f" Missing: people in each arm, in the same order, {whom}."
        return Table("", header, rows, note=note)

    def _weighted_table(self) -> Table:
        study = self._fit.study
        arms = self._arms
        rows = []
        if not has_masked_loss(study):
            sizes = (f"{size:.0f}" for size in self.sample_sizes["effective_after"])
            rows.append(["Effective size", *sizes, "", ""])
            largest = map(percent, self.sample_sizes["largest_weight"])
            rows.append(["Largest weight, of the arm's total", *largest, "", ""])
        for row, hides in self._rows:
            show = percent if row["level"] else partial(number, scale=_scale(row, arms))
            means = [HIDDEN if hides[arm] else show(row[f"{arm}_weighted"]) for arm in arms]
            compared = number(row["smd_after"], 1), number(row[_RATIOS[1]], 1)
            rows.append([self._name(row), *means, *compared])
        note = "An SMD within 0.1, and a variance ratio from 0.5 to 2, are common limits."
        if any(study.n_lost):
            note += " These figures are of those with an outcome, weighted for the loss too."
        weighting = (
            "propensity weighting"
            if self._estimand == "ATE"
            else f"weighting for the {self._estimand}"
        )
        header = ["", *self._fit.cohort.arm_headings, "SMD", "variance ratio"]
        return Table(f"Means and shares after {weighting}", header, rows, note=note)

    def _name(self, row: dict) -> str:
        cohort = self._fit.cohort
        name = row["variable"]
        level = row["level"]
        if not level:
            return cohort.label(name)
        is_alone = name in cohort.label.labels and (self.frame["variable"] == name).sum() == 1
        if is_alone:
            return cohort.label.level(name, level)
        words = cohort.label.flag_words(name, cohort.covariates[name].dropna().unique())
        return f"{cohort.label(name)}: {words.get(to_number(level), level)}"


def balance_frame(cohort: Cohort, balancing: Floats) -> pd.DataFrame:
    """A row for each number, with means, and for each level, with shares and no spread.

    The `n_` columns count the people who have the number, or the level.
    """
    study = cohort.study
    records = []
    weights = cohort.study.weights
    members = [np.flatnonzero(rows) for rows in study.assigned]
    for name, level, values in _variables(cohort):
        arms = [rows[~np.isnan(values[rows])] for rows in members]
        before, after = (
            np.array([_moments(values[r], w[r]) for r in arms]).T for w in (weights, balancing)
        )
        means, sds = before
        counts = [int(values[r].sum() if level else len(r)) for r in arms]
        spreads = np.full((4, len(arms)), np.nan)
        is_skewed = False
        if not level:
            sizes = np.array([effective_size(weights[r]) if len(r) else 1 for r in arms])
            sds = sds * np.sqrt(sizes / (sizes - 1).clip(1))
            spreads = np.vstack([sds, np.transpose([_quartiles(values, weights, r) for r in arms])])
            is_skewed = _is_skewed(values[subsample(np.concatenate(arms), _ROWS_FOR_QUARTILES)])
        missing = cohort.flow.missing.reindex([name], fill_value=0).iloc[0].loc[list(cohort.codes)]
        record: dict[str, Any] = {"variable": name, "level": level}
        for pattern, cells in zip(
            _BY_ARM, (means, *spreads, after[0], missing, counts), strict=True
        ):
            record |= zip(map(pattern.format, cohort.arm_labels), cells, strict=True)
        pooled = np.sqrt((sds**2).mean())
        record |= zip(
            _SMDS, (_standardised(each[0], pooled) for each in (before, after)), strict=True
        )
        record |= {
            n: np.nan if level else _ratio(each[1] ** 2)
            for n, each in zip(_RATIOS, (before, after), strict=True)
        }
        records.append(record | {"is_skewed": is_skewed})
    by_arm = [pattern.format(arm) for pattern in _BY_ARM for arm in cohort.arm_labels]
    columns = ["variable", "level", *by_arm, *_SMDS, *_RATIOS, "is_skewed"]
    return pd.DataFrame(records, columns=columns).astype(dict.fromkeys([*_SMDS, *_RATIOS], float))


def sample_sizes(fit: Analysis, balancing: Floats) -> pd.DataFrame:
    """A row for each arm: its people, and their effective number before and after weighting.

    `largest_weight` is the most that one person has of the arm's total, over treatment, loss and
    censoring together.
    """
    study = fit.study
    combined = balancing * fit.censoring_weights
    records = [
        {
            "n": rows.sum(),
            "effective_before": effective_size(study.weights[rows]),
            "effective_after": effective_size(balancing[rows]),
            "largest_weight": combined[rows].max() / balancing[rows].sum(),
        }
        for rows in study.assigned
    ]
    return pd.DataFrame(records)


def _moments(values: Floats, weights: Floats) -> tuple[float, float]:
    if not (total := weights.sum()):
        return np.nan, np.nan
    mean = weights @ values / total
    return mean, np.sqrt(weights @ (values - mean) ** 2 / total)


def _quartiles(values: Floats, weights: Floats, rows: Ints) -> Floats:
    """The median, and then the lower and the upper."""
    levels = [0.5, 0.25, 0.75]
    if not len(rows):
        return np.full(len(levels), np.nan)
    if not np.ptp(weights[rows]):
        return np.quantile(values[rows], levels)
    rows = subsample(rows, _ROWS_FOR_QUARTILES)
    return weighted_quantiles(values[rows], weights[rows], levels)


def _is_skewed(values: Floats) -> bool:
    """A few values, as of a small count, have quartiles that say nothing."""
    centred = values - values.mean()
    has_spread = np.ptp(np.quantile(values, [0.25, 0.75])) > 0
    return bool(has_spread and abs((centred**3).mean()) > _SKEWED * centred.std() ** 3)


def _ratio(variances: Floats) -> float:
    """The treated over the control arm's; or, of several arms, the largest over the smallest."""
    low, high = variances if len(variances) == len(ARMS) else (variances.min(), variances.max())
    return high / low if low > 0 else np.nan


def _standardised(means: Floats, pooled: float) -> float:
    gap = means[TREATED] - means[CONTROL] if len(means) == len(ARMS) else np.ptp(means)
    if abs(gap) <= 1e-12 * np.abs(means).max():
        return 0.0
    return gap / pooled if pooled > 0 else np.sign(gap) * np.inf


def _variables(cohort: Cohort) -> Iterator[tuple[str, str, Floats]]:
    for name, column in cohort.covariates.items():
        levels = column.dropna().drop_duplicates().sort_values()
        is_flag = not is_categorical(column) and set(levels.iloc[:3]) == {0, 1} and len(levels) == 2
        if not (is_flag or is_categorical(column) or name in cohort.formula.labelled):
            yield str(name), "", column.to_numpy()
            continue
        for level in levels.iloc[1:] if len(levels) == 2 and not column.hasnans else levels:
            yield str(name), label(level), (column == level).to_numpy(float)
        if column.hasnans:
            yield str(name), MISSING, column.isna().to_numpy(float)


def _among_recorded(frame: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """Leave a masked number of gaps out of the shares, which then cannot reveal it."""
    frame = frame.copy()
    gaps = frame[frame["level"] == MISSING].set_index("variable")
    for arm in arms:
        few = gaps.loc[[small_cells.is_masked(count) for count in gaps[f"n_{arm}"]]]
        for column in arm, f"{arm}_weighted":
            frame[column] /= 1 - few[column].reindex(frame["variable"], fill_value=0).to_numpy()
    return frame


def _hidden(frame: pd.DataFrame, arm: str, size: int, *, weighted: bool) -> pd.Series:
    """Means of too few people, and the counts of levels that are masked or would reveal those."""
    counts = frame[f"n_{arm}"]
    hidden = (frame["level"] == "") & counts.between(1, FEWEST - 1)
    for _, levels in counts[frame["level"] != ""].groupby(frame["variable"]):
        # Of two levels, only one has a row.
        hidden[levels.index] = small_cells.hidden_parts([*levels, size - levels.sum()])[:-1]
        is_missing = frame["level"][levels.index] == MISSING
        if weighted and small_cells.is_masked(levels[is_missing].sum()):
            hidden[levels.index[~is_missing]] = small_cells.hidden_parts(list(levels[~is_missing]))
        if 0 < size - levels[is_missing].sum() < FEWEST:
            hidden[levels.index[~is_missing]] = True
    return hidden


def _cell(row: dict, arm: str, arms: Sequence[str], *, hidden: bool, weighted: bool) -> str:
    count = row[f"n_{arm}"]
    if hidden:
        # Where hardly anyone has a value, even "<5" would tell theirs.
        is_count = row["level"] and not row[f"missing_{arm}"]
        return small_cells.FEW if is_count and small_cells.is_masked(count) else HIDDEN
    if row["level"]:
        return percent(row[arm]) if weighted else f"{count} ({percent(row[arm])})"
    scale = _scale(row, arms)
    if count and row["is_skewed"]:
        median, low, high = (number(row[f"{arm}_{part}"], scale) for part in ("median", "q1", "q3"))
        return f"{median} [{low}, {high}]"
    mean, spread = (number(row[name], scale) for name in (arm, f"{arm}_sd"))
    return f"{mean} ({spread})" if count else ""


def _scale(row: dict, arms: Sequence[str]) -> float:
    """The number of decimals must not hint at a hidden spread."""
    return 3 * max([0, *(row[f"{arm}_sd"] for arm in arms if row[f"n_{arm}"] >= FEWEST)])


def _missing(row: dict, sizes: pd.Series) -> str:
    gaps = [row[f"missing_{arm}"] for arm in sizes.index]
    if not any(gaps):
        return ""
    # Where nearly everyone lacks the value, the count reveals how many have it.
    is_telling = [small_cells.is_masked(sizes[arm] - row[f"missing_{arm}"]) for arm in sizes.index]
    cells = zip(small_cells.shown_parts(gaps), is_telling, strict=True)
    return " / ".join(HIDDEN if tells else cell for cell, tells in cells)
