"""Table 1, and how far weighting by the propensity evens out the arms."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from cmcstats.arrays import (
    effective_size,
)
from cmcstats.data.read.labels import to_number
from cmcstats.data.study import ARMS
from cmcstats.display import figures
from cmcstats.display.figures import REFERENCE, SERIES, Axes, Figure
from cmcstats.display.small_cells import (
    FEWEST,
    HIDDEN,
    Count,
    Text,
    is_small,
    join,
    parts_of_total,
    revealing,
    total_of,
)
from cmcstats.display.tables import Report, Table, revealing_row
from cmcstats.display.wording import joined, number, percent
from cmcstats.estimation.grouping import MISSING
from cmcstats.fitting.fit import Analysis
from cmcstats.nuisance.scores.estimands import ESTIMANDS
from cmcstats.reports.analyses.balance_frame import (
    OVERALL,
    RATIOS,
    SMDS,
    balance_frame,
    sample_sizes,
)
from cmcstats.reports.disclosure import has_small_loss

_MOST_PLOTTED_ROWS = 40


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
        self._counts = {
            arm: _counts(frame, arm, sizes["n"][arm], weighted=weighted) for arm in self._arms
        }
        hidden = pd.DataFrame(
            {
                arm: [n is None or (masked and n.is_masked) for n in counts]
                for arm, counts in self._counts.items()
            },
            dtype=bool,
        )
        compared = {name: frame[name].mask(hidden.any(axis=1)) for name in (*SMDS, *RATIOS)}
        self._shown = frame.assign(**compared)
        self._rows = list(
            zip(self._shown.to_dict("records"), hidden.to_dict("records"), strict=True)
        )
        self._names = pd.Series([self._name(row) for row, _ in self._rows], frame.index, object)
        tables = [self._baseline_table()]
        is_unmoved = np.allclose(frame["smd_before"], frame["smd_after"], atol=0.005)
        if not (fit.options.trial and is_unmoved and self._whom is None):
            tables.append(self._weighted_table())
        is_secret = any(None in counts for counts in self._counts.values())
        note = f"{HIDDEN} would reveal fewer than {FEWEST} people." * is_secret
        if not frame.equals(self.frame):
            among = " Where very few lack a value, its levels' shares are of those who have one."
            tables[0] = replace(tables[0], note=tables[0].note + among)
        super().__init__("Baseline characteristics by arm", tables, [note])

    @property
    def largest_after(self) -> float:
        """Of the standardised differences after weighting that are shown."""
        return float(self._shown["smd_after"].abs().max())

    def plot(self, ax: Axes | None = None) -> Figure:
        title = "Balance" if self._whom is None else f"Balance for {self._whom}"
        sizes = self._shown[SMDS].set_axis(self._names.tolist())
        return draw_before_and_after(sizes, title, "Absolute standardised mean difference", ax)

    def _baseline_table(self) -> Table:
        fit = self._fit
        arms = self._arms
        sizes = self.sample_sizes
        weighted = fit.study.sampling.is_weighted
        # A variable with levels has a row of its own for those who lack it, if it has counts.
        has_row = self.frame["variable"].isin(
            self.frame["variable"][self.frame["level"] == MISSING]
        )
        is_last = ~self.frame["variable"].duplicated(keep="last") & (weighted | ~has_row)
        has_gaps = self.frame.loc[is_last, [f"missing_{arm}" for arm in arms]].to_numpy().any()
        header = ["", *fit.cohort.arm_headings, "Overall", *["Missing"] * int(has_gaps), "SMD"]
        rows: list[list[Text]] = [["People", *map(str, sizes["n"]), str(sizes["n"].sum())]]
        if weighted:
            everyone = effective_size(fit.study.weights[fit.study.arm < fit.study.n_arms])
            effective = [*sizes["effective_before"], everyone]
            rows.append(["Effective size", *(f"{size:.0f}" for size in effective)])
        rows = [row + [""] * (len(header) - len(row)) for row in rows]
        for place, (row, _) in enumerate(self._rows):
            counts = {arm: self._counts[arm][place] for arm in arms}
            known = [count for count in counts.values() if count is not None]
            counts[OVERALL] = total_of(known) if len(known) == len(arms) else None
            cells = [_cell(row, arm, n, arms, weighted=weighted) for arm, n in counts.items()]
            missing = _missing(row, sizes["n"])
            if row["level"] == MISSING:
                missing = join(" / ", known)
            gaps = [missing if is_last.iloc[place] else ""] if has_gaps else []
            rows.append([self._name(row), *cells, *gaps, number(row["smd_before"], 1)])
        kinds = ["mean (SD)", *(["median [quartiles]"] if self.frame["is_skewed"].any() else [])]
        note = f"Figures are {joined([*kinds, 'per cent' if weighted else 'n (%)'], 'or')}"
        note += ", with the sampling weights." if weighted else "."
        largest = "" if len(arms) == len(ARMS) else ", the largest between two arms"
        note += f" SMD: standardised mean difference{largest}."
        if has_gaps:
            whom = (
                "whose value was imputed"
                if fit.options.keeps_gaps
                else "who were excluded for that"
            )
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


def draw_before_and_after(sizes: pd.DataFrame, title: str, x: str, ax: Axes | None) -> Figure:
    """A Love plot of two columns, under the rows' names."""
    sizes = sizes.dropna(how="all").abs()
    largest = np.argsort(-sizes.max(axis=1).to_numpy(), kind="stable")[:_MOST_PLOTTED_ROWS]
    drawn = sizes.iloc[largest].sort_values(sizes.columns[0], ascending=False)
    ax = figures.row_axes(ax, drawn.index.tolist())
    before, after = drawn.to_numpy().T
    rows = range(len(drawn))
    ax.plot(before, rows, linestyle="", label="Before weighting", **SERIES["control"])
    ax.plot(after, rows, linestyle="", label="After weighting", **SERIES["treated"])
    ax.axvline(0.1, **REFERENCE)
    ax.set_xlim(left=0)
    if len(drawn) < len(sizes):
        title += f": the {len(drawn)} largest of {len(sizes)}"
    return figures.finish(ax, title, x, "")


def _among_recorded(frame: pd.DataFrame, arms: Sequence[str]) -> pd.DataFrame:
    """The frame with shares among those with a value, wherever a small number lack one."""
    frame = frame.copy()
    gaps = frame[frame["level"] == MISSING].set_index("variable")
    for arm in arms:
        few = gaps.loc[[is_small(count) for count in gaps[f"n_{arm}"]]]
        for column in arm, f"{arm}_weighted":
            frame[column] /= 1 - few[column].reindex(frame["variable"], fill_value=0).to_numpy()
    few = gaps[gaps[[f"n_{arm}" for arm in arms]].map(is_small).any(axis=1)]
    frame[OVERALL] /= 1 - few[OVERALL].reindex(frame["variable"], fill_value=0).to_numpy()
    return frame


def _counts(frame: pd.DataFrame, arm: str, size: int, *, weighted: bool) -> list[Count | None]:
    """The people behind each row's cell, in an arm of that `size`.

    It is None where so few have any value that a figure would tell theirs.
    """
    counts: list[Count | None] = []
    for _, rows in frame.groupby("variable", sort=False):
        values = rows[f"n_{arm}"]
        if not rows["level"].iloc[0]:
            counts += [None if is_small(n) else Count(n) for n in values]
            continue
        n_missing = values[rows["level"] == MISSING].sum()
        # Of two levels, only one has a row. Any row for the missing comes last.
        own: list[Count | None] = [*parts_of_total([*values, size - values.sum()])[:-1]]
        if weighted and is_small(n_missing):
            own = [*parts_of_total(values[:-1]), Count(n_missing)]
        if is_small(size - n_missing):
            own[:-1] = [None] * (len(own) - 1)
        counts += own
    return counts


def _cell(row: dict, arm: str, count: Count | None, arms: Sequence[str], *, weighted: bool) -> Text:
    if count is None:
        return HIDDEN
    if row["level"]:
        cell = percent(row[arm]) if weighted else f"{count.value:.0f} ({percent(row[arm])})"
        instead = HIDDEN if weighted and not is_small(count.value) else count
        return revealing(cell, when=count.is_masked, instead=instead)
    scale = _scale(row, arms)
    if count.value and row["is_skewed"]:
        median, low, high = (number(row[f"{arm}_{part}"], scale) for part in ("median", "q1", "q3"))
        return f"{median} [{low}, {high}]"
    mean, spread = (number(row[name], scale) for name in (arm, f"{arm}_sd"))
    return f"{mean} ({spread})" if count.value else ""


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
        revealing(Count(n_missing), when=is_small(size - n_missing))
        for size, n_missing in zip(sizes, gaps, strict=True)
    ]
    return join(" / ", cells)
