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
from cmcstats.display import figures
from cmcstats.display.figures import REFERENCE, SERIES, Axes, Figure
from cmcstats.display.small_cells import (
    FEW,
    FEWEST,
    HIDDEN,
    Text,
    is_small,
    join,
    parts_of_total,
    parts_to_hide,
    revealing,
)
from cmcstats.display.tables import Report, Table, revealing_row
from cmcstats.display.wording import joined, number, percent
from cmcstats.estimation.grouping import MISSING
from cmcstats.fitting.fit import Analysis
from cmcstats.nuisance.scores.estimands import ESTIMANDS
from cmcstats.reports.disclosure import has_small_loss
from cmcstats.sizes import NEARLY_ALL

_SMDS = ["smd_before", "smd_after"]
_RATIOS = ["variance_ratio_before", "variance_ratio_after"]
_BY_ARM = ["{}", "{}_sd", "{}_median", "{}_q1", "{}_q3", "{}_weighted", "missing_{}", "n_{}"]
_MOST_PLOTTED_ROWS = 40
# Beyond this skewness, a mean and a standard deviation mislead.
_SKEWED = 1.0


class BalanceReport(Report):
    """Table 1, and the balance after weighting.

    `sample_sizes` has each arm's people, their effective number, and its largest weight.
    """

    def __init__(self, fit: Analysis, estimand: str = "ATE", *, masked: bool = False) -> None:
        """Masking changes the shares and the plot, as well as the counts, so it is asked here."""
        cohort = fit.cohort
        weights = fit.scores.residual_weights(ESTIMANDS[estimand])
        self._fit = fit
        self._arms = cohort.arm_labels
        self._whom = fit.whom if estimand == "ATE" else f"the {estimand}"
        self.frame = balance_frame(cohort, weights)
        frame = self.frame
        self.sample_sizes = sample_sizes(fit, weights).set_axis(self._arms)
        sizes = self.sample_sizes
        weighted = fit.study.sampling.is_weighted
        if weighted and masked:
            frame = _among_recorded(frame, self._arms)
        hidden_by_arm = {
            arm: _hidden(frame, arm, sizes["n"][arm], weighted=weighted, masked=masked)
            for arm in self._arms
        }
        hidden = pd.DataFrame(hidden_by_arm, dtype=bool)
        compared = {name: frame[name].mask(hidden.any(axis=1)) for name in (*_SMDS, *_RATIOS)}
        self._shown = frame.assign(**compared)
        self._rows = list(
            zip(self._shown.to_dict("records"), hidden.to_dict("records"), strict=True)
        )
        self._names = pd.Series([self._name(row) for row, _ in self._rows], frame.index, object)
        tables = [self._baseline_table()]
        is_unmoved = np.allclose(frame["smd_before"], frame["smd_after"], atol=0.005)
        if not (fit.options.trial and is_unmoved and self._whom is None):
            tables.append(self._weighted_table())
        note = ""
        if hidden.to_numpy().any():
            note = f"{HIDDEN} would reveal fewer than {FEWEST} people."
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
        title = "Balance" if self._whom is None else f"Balance for {self._whom}"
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
        rows: list[list[Text]] = [["People", *map(str, sizes["n"])]]
        if weighted:
            rows.append(["Effective size", *(f"{size:.0f}" for size in sizes["effective_before"])])
        rows = [row + [""] * (len(header) - len(row)) for row in rows]
        # A variable's missing values are counted on its last row.
        has_later_row = self.frame["variable"].duplicated(keep="last")
        for (row, hides), has_more in zip(self._rows, has_later_row, strict=True):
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
        sizes = [f"{size:.0f}" for size in self.sample_sizes["effective_after"]]
        largest = [percent(share) for share in self.sample_sizes["largest_weight"]]
        reveals_loss = has_small_loss(study)
        rows = [
            revealing_row("Effective size", *sizes, "", "", when=reveals_loss),
            revealing_row(
                "Largest weight, of the arm's total", *largest, "", "", when=reveals_loss
            ),
        ]
        for row, hides in self._rows:
            show = percent if row["level"] else partial(number, scale=_scale(row, arms))
            means = [HIDDEN if hides[arm] else show(row[f"{arm}_weighted"]) for arm in arms]
            compared = number(row["smd_after"], 1), number(row["variance_ratio_after"], 1)
            rows.append([self._name(row), *means, *compared])
        note = "An SMD within 0.1, and a variance ratio from 0.5 to 2, are common limits."
        if any(study.n_lost):
            note += " These figures are of those with an outcome, weighted for the loss too."
        weighting = "propensity weighting"
        if self._whom is not None:
            weighting = f"weighting for {self._whom}"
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

    The `n_` columns count the people who have the number, or the level. `balancing` has each
    person's weight after weighting.
    """
    members = [np.flatnonzero(rows) for rows in cohort.study.assigned]
    records = [
        _record(cohort, balancing, members, name, level, values)
        for name, level, values in variables(cohort)
    ]
    by_arm = [pattern.format(arm) for pattern in _BY_ARM for arm in cohort.arm_labels]
    columns = ["variable", "level", *by_arm, *_SMDS, *_RATIOS, "is_skewed"]
    return pd.DataFrame(records, columns=columns).astype(dict.fromkeys([*_SMDS, *_RATIOS], float))


def _record(
    cohort: Cohort,
    balancing: Floats,
    members: Sequence[Ints],
    name: str,
    level: str,
    values: Floats,
) -> dict[str, Any]:
    """One row of `balance_frame`. `members` has the rows of each arm's people."""
    weights = cohort.study.weights
    arms = [rows[~np.isnan(values[rows])] for rows in members]
    means, sds = np.transpose([_moments(values[rows], weights[rows]) for rows in arms])
    means_after, sds_after = np.transpose(
        [_moments(values[rows], balancing[rows]) for rows in arms]
    )
    record: dict[str, Any] = {"variable": name, "level": level, "is_skewed": False}
    if level:
        counts = [int(values[rows].sum()) for rows in arms]
        spreads = np.full((4, len(arms)), np.nan)
    else:
        counts = [len(rows) for rows in arms]
        record["variance_ratio_before"] = _variance_ratio(sds**2)
        record["variance_ratio_after"] = _variance_ratio(sds_after**2)
        record["is_skewed"] = _is_skewed(values[subsample(np.concatenate(arms), NEARLY_ALL)])
        # Bessel's correction, by the effective sizes.
        sizes = np.array([effective_size(weights[rows]) if len(rows) else 1 for rows in arms])
        sds = sds * np.sqrt(sizes / (sizes - 1).clip(1))
        quartiles = np.transpose([_quartiles(values, weights, rows) for rows in arms])
        spreads = np.vstack([sds, quartiles])
    pooled_sd = np.sqrt((sds**2).mean())
    record["smd_before"] = _standardised_difference(means, pooled_sd)
    record["smd_after"] = _standardised_difference(means_after, pooled_sd)
    missing = cohort.flow.missing.reindex([name], fill_value=0).iloc[0].loc[list(cohort.codes)]
    statistics = (means, *spreads, means_after, missing, counts)
    for pattern, by_arm in zip(_BY_ARM, statistics, strict=True):
        for arm, value in zip(cohort.arm_labels, by_arm, strict=True):
            record[pattern.format(arm)] = value
    return record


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
    """The weighted mean and standard deviation."""
    if not (total := weights.sum()):
        return np.nan, np.nan
    mean = weights @ values / total
    return mean, np.sqrt(weights @ (values - mean) ** 2 / total)


def _quartiles(values: Floats, weights: Floats, rows: Ints) -> Floats:
    """The median, the lower quartile and the upper quartile of the values at `rows`."""
    levels = [0.5, 0.25, 0.75]
    if not len(rows):
        return np.full(len(levels), np.nan)
    if not np.ptp(weights[rows]):
        return np.quantile(values[rows], levels)
    rows = subsample(rows, NEARLY_ALL)
    return weighted_quantiles(values[rows], weights[rows], levels)


def _is_skewed(values: Floats) -> bool:
    """Whether to show quartiles in place of the mean. Never where the quartiles are equal."""
    centred = values - values.mean()
    has_spread = np.ptp(np.quantile(values, [0.25, 0.75])) > 0
    return bool(has_spread and abs((centred**3).mean()) > _SKEWED * centred.std() ** 3)


def _variance_ratio(variances: Floats) -> float:
    """The treated over the control variance; or, of several, the largest over the smallest."""
    low, high = variances if len(variances) == len(ARMS) else (variances.min(), variances.max())
    return high / low if low > 0 else np.nan


def _standardised_difference(means: Floats, pooled: float) -> float:
    """The difference in means, or the range of several, over the `pooled` deviation."""
    gap = means[TREATED] - means[CONTROL] if len(means) == len(ARMS) else np.ptp(means)
    if abs(gap) <= 1e-12 * np.abs(means).max():
        return 0.0
    return gap / pooled if pooled > 0 else np.sign(gap) * np.inf


def variables(cohort: Cohort) -> Iterator[tuple[str, str, Floats]]:
    """Each row's covariate, level and people's values. A number's level is empty."""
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
    """The frame with shares among those with a value, wherever a small number lack one."""
    frame = frame.copy()
    gaps = frame[frame["level"] == MISSING].set_index("variable")
    for arm in arms:
        few = gaps.loc[[is_small(count) for count in gaps[f"n_{arm}"]]]
        for column in arm, f"{arm}_weighted":
            frame[column] /= 1 - few[column].reindex(frame["variable"], fill_value=0).to_numpy()
    return frame


def _hidden(frame: pd.DataFrame, arm: str, size: int, *, weighted: bool, masked: bool) -> pd.Series:
    """Whether each row's cell is hidden, in an arm of that `size`.

    Figures for too few people always are. If `masked`, so are small counts of a level, and any
    counts that would reveal those.
    """
    counts = frame[f"n_{arm}"]
    hidden = (frame["level"] == "") & counts.between(1, FEWEST - 1)
    for _, levels in counts[frame["level"] != ""].groupby(frame["variable"]):
        is_missing = frame["level"][levels.index] == MISSING
        n_missing = levels[is_missing].sum()
        recorded = levels[~is_missing]
        if masked:
            # Of two levels, only one has a row.
            hidden[levels.index] = parts_to_hide([*levels, size - levels.sum()])[:-1]
            if weighted and is_small(n_missing):
                hidden[recorded.index] = parts_to_hide(list(recorded))
        if is_small(size - n_missing):
            hidden[recorded.index] = True
    return hidden


def _cell(row: dict, arm: str, arms: Sequence[str], *, hidden: bool, weighted: bool) -> Text:
    count = row[f"n_{arm}"]
    if hidden:
        # Where hardly anyone has a value, even "<5" would tell theirs.
        is_count = row["level"] and not row[f"missing_{arm}"]
        return revealing(HIDDEN, when=bool(is_count) and is_small(count), instead=FEW)
    if row["level"]:
        return percent(row[arm]) if weighted else f"{count} ({percent(row[arm])})"
    scale = _scale(row, arms)
    if count and row["is_skewed"]:
        median, low, high = (number(row[f"{arm}_{part}"], scale) for part in ("median", "q1", "q3"))
        return f"{median} [{low}, {high}]"
    mean, spread = (number(row[name], scale) for name in (arm, f"{arm}_sd"))
    return f"{mean} ({spread})" if count else ""


def _scale(row: dict, arms: Sequence[str]) -> float:
    """The scale that sets the decimals. It ignores hidden spreads, so as not to hint at them."""
    return 3 * max([0, *(row[f"{arm}_sd"] for arm in arms if row[f"n_{arm}"] >= FEWEST)])


def _missing(row: dict, sizes: pd.Series) -> Text:
    """The cell with each arm's number of missing values. It is empty if there are none."""
    gaps = [row[f"missing_{arm}"] for arm in sizes.index]
    if not any(gaps):
        return ""
    # Where nearly everyone lacks the value, the count reveals how many have it.
    cells = [
        revealing(cell, when=is_small(size - n_missing))
        for cell, size, n_missing in zip(parts_of_total(gaps), sizes, gaps, strict=True)
    ]
    return join(" / ", cells)
