"""Table 1, and how far weighting by the propensity evens out the arms."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, effective_size, weighted_mean, weighted_sd
from cmcstats.display import figures, small_cells
from cmcstats.display.figures import REFERENCE, SERIES, Axes, Figure
from cmcstats.display.small_cells import FEWEST, HIDDEN
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import number, percent
from cmcstats.estimation.grouping import MISSING
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.columns import is_categorical
from cmcstats.inputs.labels import label
from cmcstats.inputs.study import ARMS, CONTROL, TREATED, Study
from cmcstats.methods.fit import Analysis
from cmcstats.reports.flow import has_masked_loss

_SMDS = ["smd_before", "smd_after"]
_MOST_PLOTTED_ROWS = 40


class BalanceReport(Report):
    """`sample_sizes` has each arm's people, and their effective number."""

    def __init__(self, fit: Analysis, estimand: str = "ATE") -> None:
        study, arms, weights = (
            fit.study,
            fit.cohort.arm_labels,
            fit.scores.residual_weights(estimand),
        )
        frame = self.frame = balance_frame(fit.cohort, weights)
        sizes = self.sample_sizes = sample_sizes(study, weights).set_axis(arms)
        hidden = pd.DataFrame({a: _hidden(frame, a, sizes["n"][a]) for a in arms}, dtype=bool)
        self._shown = frame.assign(**{name: frame[name].mask(hidden.any(axis=1)) for name in _SMDS})
        self._title = "Balance" if estimand == "ATE" else f"Balance for the {estimand}"
        weighted = study.sampling.is_weighted
        has_gaps = frame[[f"missing_{arm}" for arm in arms]].to_numpy().any()
        rows = []
        for row, hides in zip(
            self._shown.to_dict("records"), hidden.to_dict("records"), strict=True
        ):
            cells = [_cell(row, arm, arms, hidden=hides[arm], weighted=weighted) for arm in arms]
            gaps = [_missing(row, sizes["n"])] if has_gaps else []
            rows.append((_name(row), *cells, *gaps, *(number(row[name], 1) for name in _SMDS)))
        header = [f"Mean (SD) or {'share' if weighted else 'n (%)'}", *arms, "SMD", "SMD after"]
        titles = {"n": "People", "effective_after": "Effective size after propensity weighting"}
        note = "SMD: the largest standardised mean difference between two arms,"
        if study.n_arms == len(ARMS):
            note = f"Contrast: {fit.outcome.contrast}. SMD: standardised mean difference,"
        weighting = "propensity weighting" if estimand == "ATE" else f"weighting for the {estimand}"
        note += f" before and after {weighting}; 0.1 is a common limit."
        if any(study.n_lost):
            note += " The weighted figures are of those with an outcome, and allow for the loss."
        if has_gaps:
            header.insert(-len(_SMDS), "missing")
            whom = "whose value was imputed" if fit.options.keeps_gaps else "who were dropped"
            note += f" Missing: people in each arm, in the same order, {whom}."
        if has_masked_loss(study):
            del titles["effective_after"]
        if weighted:
            titles["effective_before"] = "Effective size with sampling weights"
            note += " Means use the sampling weights."
        if hidden.to_numpy().any():
            note += f" {HIDDEN} would reveal fewer than {FEWEST} people."
        counts = [(titles[n], *(f"{size:.0f}" for size in sizes[n])) for n in sizes if n in titles]
        tables = [Table("", ["", *arms], counts), Table("", header, rows)]
        super().__init__("Baseline characteristics by arm", tables, [note])

    def plot(self, ax: Axes | None = None) -> Figure:
        frame = self._shown.dropna(subset=_SMDS, how="all")
        gaps = frame[_SMDS].abs()
        kept = gaps.max(axis=1).nlargest(_MOST_PLOTTED_ROWS).index
        order = gaps.loc[kept, "smd_before"].sort_values(ascending=False).index
        ax = figures.row_axes(ax, [_name(row) for row in frame.loc[order].to_dict("records")])
        (before, after), rows = gaps.loc[order].to_numpy().T, range(len(order))
        ax.plot(before, rows, linestyle="", label="Before weighting", **SERIES["control"])
        ax.plot(after, rows, linestyle="", label="After weighting", **SERIES["treated"])
        ax.axvline(0.1, **REFERENCE)
        ax.set_xlim(left=0)
        title = self._title
        if len(order) < len(frame):
            title += f": the {len(order)} largest of {len(frame)}"
        return figures.finish(ax, title, "Absolute standardised mean difference", "")


def balance_frame(cohort: Cohort, balancing: Floats) -> pd.DataFrame:
    """A row for each number, with means, and for each level, with shares and no SD.

    The `n_` columns count the people who have the number, or the level.
    """
    study, records = cohort.study, []
    for name, level, values in _variables(cohort):
        arms = [members & ~np.isnan(values) for members in study.assigned]
        means, sds, weighted = np.full((3, study.n_arms), np.nan)
        for arm, rows in enumerate(arms):
            if rows.any():
                means[arm] = weighted_mean(values[rows], study.weights[rows])
                if balancing[rows].any():
                    weighted[arm] = weighted_mean(values[rows], balancing[rows])
                sds[arm] = weighted_sd(values[rows], study.weights[rows])
                if not level:
                    size = effective_size(study.weights[rows])
                    sds[arm] *= np.sqrt(size / max(size - 1, 1))
        pooled = np.sqrt((sds**2).mean())
        gaps = [_standardised(pair, pooled) for pair in (means, weighted)]
        shown = np.full_like(sds, np.nan) if level else sds
        missing = cohort.flow.missing.reindex([name], fill_value=0).iloc[0]
        described = *np.ravel([means, shown], "F"), *missing.loc[list(cohort.codes)]
        counts = [int(values[rows].sum() if level else rows.sum()) for rows in arms]
        records.append((name, level, *described, *gaps, *counts))
    arm_labels = cohort.arm_labels
    columns = [
        *("variable", "level", *(f"{arm}{end}" for arm in arm_labels for end in ("", "_sd"))),
        *(*(f"missing_{arm}" for arm in arm_labels), *_SMDS, *(f"n_{arm}" for arm in arm_labels)),
    ]
    return pd.DataFrame(records, columns=columns)


def sample_sizes(study: Study, balancing: Floats) -> pd.DataFrame:
    """People in each arm, and their effective number before and after propensity weighting."""
    weights, arms = (
        {"effective_before": study.weights, "effective_after": balancing},
        study.assigned,
    )
    sizes = {name: [effective_size(w[rows]) for rows in arms] for name, w in weights.items()}
    return pd.DataFrame({"n": [rows.sum() for rows in arms]} | sizes)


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


def _name(row: dict) -> str:
    return f"{row['variable']}: {row['level']}" if row["level"] else row["variable"]


def _hidden(frame: pd.DataFrame, arm: str, size: int) -> pd.Series:
    """Means of too few people, and the counts of levels that are masked or would reveal those."""
    counts = frame[f"n_{arm}"]
    hidden = (frame["level"] == "") & counts.between(1, FEWEST - 1)
    for _, levels in counts[frame["level"] != ""].groupby(frame["variable"]):
        # Of two levels, only one has a row.
        hidden[levels.index] = small_cells.hidden_parts([*levels, size - levels.sum()])[:-1]
        is_missing = frame["level"][levels.index] == MISSING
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
    # The number of decimals would hint at a hidden spread.
    scale = 3 * max([0, *(row[f"{a}_sd"] for a in arms if row[f"n_{a}"] >= FEWEST)])
    mean, spread = (number(row[name], scale) for name in (arm, f"{arm}_sd"))
    return f"{mean} ({spread})" if count else ""


def _missing(row: dict, sizes: pd.Series) -> str:
    gaps = [row[f"missing_{arm}"] for arm in sizes.index]
    if not any(gaps):
        return ""
    # Where nearly everyone lacks the value, the count reveals how many have it.
    is_telling = [small_cells.is_masked(sizes[arm] - row[f"missing_{arm}"]) for arm in sizes.index]
    cells = zip(small_cells.shown_parts(gaps), is_telling, strict=True)
    return " / ".join(HIDDEN if tells else cell for cell, tells in cells)
