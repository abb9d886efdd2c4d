"""Table 1."""

from functools import partial

import pandas as pd

from cmcstats.analyses.grouping import MISSING
from cmcstats.display import small_cells
from cmcstats.display.plots import checks
from cmcstats.display.reports.report import Report
from cmcstats.display.small_cells import FEWEST, HIDDEN
from cmcstats.display.tables import Table
from cmcstats.display.wording import Names, number, percent
from cmcstats.inputs.study import ARMS

_SMDS = ["smd_before", "smd_after"]


def balance_report(
    frame: pd.DataFrame, sizes: pd.DataFrame, names: Names, *, weighted: bool
) -> Report:
    has_gaps = bool(frame[["missing_control", "missing_treated"]].to_numpy().any())
    hidden = pd.DataFrame({arm: _hidden(frame, arm, sizes["n"][arm]) for arm in ARMS}, dtype=bool)
    safe = frame.assign(**{name: frame[name].mask(hidden.any(axis=1)) for name in _SMDS})
    rows = []
    for row, hides in zip(safe.to_dict("records"), hidden.to_dict("records"), strict=True):
        cells = [_cell(row, arm, hidden=hides[arm], weighted=weighted) for arm in ARMS]
        cells += [_missing(row, sizes["n"])] * has_gaps
        cells += [number(row[name], 1) for name in _SMDS]
        rows.append((": ".join(filter(None, [row["variable"], row["level"]])), *cells))
    titles = {
        "n": "People",
        **({"effective_before": "Effective size with sampling weights"} if weighted else {}),
        "effective_after": "Effective size after propensity weighting",
    }
    counts = [(title, *(f"{size:.0f}" for size in sizes[name])) for name, title in titles.items()]
    first = "Mean (SD) or " + ("share" if weighted else "n (%)")
    header = [first, *ARMS, *["missing"] * has_gaps, "SMD", "SMD after"]
    tables = [Table("", ["", *ARMS], counts), Table("", header, rows)]
    notes = [
        f"Contrast: {names.contrast}. SMD: standardised mean difference, before and after "
        "propensity weighting; 0.1 is a common limit."
        + " Missing: control / treated, counted before rows were dropped." * has_gaps
        + " Means use the sampling weights." * weighted
        + f" {HIDDEN} would reveal fewer than {FEWEST} people." * bool(hidden.to_numpy().any())
    ]
    draw = partial(checks.love, safe.dropna(subset=_SMDS, how="all"))
    return Report("Baseline characteristics by arm", tables, notes, frame, draw, sample_sizes=sizes)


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


def _cell(row: dict, arm: str, *, hidden: bool, weighted: bool) -> str:
    count = row[f"n_{arm}"]
    if hidden:
        # Where hardly anyone has a value, even "<5" would tell theirs.
        is_count = row["level"] and not row[f"missing_{arm}"]
        return small_cells.FEW if is_count and small_cells.is_masked(count) else HIDDEN
    if row["level"]:
        return percent(row[arm]) if weighted else f"{count} ({percent(row[arm])})"
    # The number of decimals would hint at a hidden spread.
    scale = 3 * max([0, *(row[f"{a}_sd"] for a in ARMS if row[f"n_{a}"] >= FEWEST)])
    mean, spread = (number(row[name], scale) for name in (arm, f"{arm}_sd"))
    return f"{mean} ({spread})" if count else ""


def _missing(row: dict, sizes: pd.Series) -> str:
    gaps = [row[f"missing_{arm}"] for arm in ARMS]
    if not any(gaps):
        return ""
    # Where nearly everyone lacks the value, the count reveals how many have it.
    is_telling = [small_cells.is_masked(sizes[arm] - row[f"missing_{arm}"]) for arm in ARMS]
    cells = zip(small_cells.shown_parts(gaps), is_telling, strict=True)
    return " / ".join(HIDDEN if tells else cell for cell, tells in cells)
