"""Reports on what the estimates assume."""

from functools import partial

import numpy as np
import pandas as pd

from cmcstats.display.plots import checks, estimates
from cmcstats.display.reports.report import Report
from cmcstats.display.summaries import rho_table
from cmcstats.display.tables import Table
from cmcstats.display.wording import Names, level, number, percent
from cmcstats.inputs.study import ARMS


def balance_report(
    frame: pd.DataFrame, sizes: pd.DataFrame, names: Names, *, weighted: bool
) -> Report:
    has_gaps, rows = frame[["missing_control", "missing_treated"]].to_numpy().any(), []
    for row in frame.to_dict("records"):
        name, scale = row["variable"], 3 * np.fmax(row["control_sd"], row["treated_sd"])
        if not row["level"]:
            cells = [f"{number(row[a], scale)} ({number(row[f'{a}_sd'], scale)})" for a in ARMS]
        elif weighted:
            cells = [percent(row[arm]) for arm in ARMS]
        else:
            cells = [f"{row[arm] * sizes['n'][arm]:.0f} ({percent(row[arm])})" for arm in ARMS]
        gaps = row["missing_control"], row["missing_treated"]
        cells += ["{} / {}".format(*gaps) * any(gaps)] * bool(has_gaps)
        cells += [number(row[column], 1) for column in ("smd_before", "smd_after")]
        rows.append((f"{name}: {row['level']}" if row["level"] else name, *cells))
    titles = {"n": "People", "effective_after": "Effective size after propensity weighting"}
    if weighted:
        titles = {
            "n": "People",
            "effective_before": "Effective size with sampling weights",
        } | titles
    counts = [(title, *(f"{size:.0f}" for size in sizes[name])) for name, title in titles.items()]
    header = [
        "Mean (SD) or " + ("share" if weighted else "n (%)"),
        *ARMS,
        *["missing"] * bool(has_gaps),
        "SMD",
        "SMD after",
    ]
    tables = [Table("", ["", *ARMS], counts), Table("", header, rows)]
    notes = [
        f"Contrast: {names.contrast}. SMD: standardised mean difference, before and after "
        "propensity weighting; 0.1 is a common limit."
        + " Missing: control / treated, counted before rows were dropped." * bool(has_gaps)
        + " Means use the sampling weights." * weighted
    ]
    draw = partial(checks.love, frame)
    return Report("Baseline characteristics by arm", tables, notes, frame, draw, sample_sizes=sizes)


def sensitivity_report(
    frame: pd.DataFrame,
    bounds: tuple[float, float],
    e_values: pd.Series,
    names: Names,
    assumed: float,
    alpha: float,
) -> Report:
    shares = [
        (f"rho = {r:g}", percent(p)) for r, p in zip(frame["rho"], frame["p_positive"], strict=True)
    ]
    shares = [] if names.binary else shares
    shares.append(("Any dependence", f"{percent(bounds[0])} to {percent(bounds[1])}"))
    e_header = ["", "estimate", f"{level(alpha)} confidence limit"]
    tables = [
        rho_table(frame, assumed, alpha, binary=names.binary),
        Table(
            f"Expected share of people with an effect {'of +1' if names.binary else 'above 0'}",
            ["", "share"],
            shares,
        ),
        Table(
            "Unmeasured confounding of the ATE",
            e_header,
            [("E-value", *(number(e, 1) for e in e_values))],
        ),
    ]
    notes = [
        "rho is the correlation between a person's two potential outcomes, given the covariates. "
        "Data cannot show it. It moves individual effects, but not the averages.",
        "To explain the ATE away, a confounder would need risk ratios of the E-value with both the "
        "treatment and the outcome."
        + " This one is approximate, from the standardised difference."
        * (not names.binary),
    ]
    draw = partial(estimates.sensitivity, frame, names, assumed, alpha)
    title = f"Sensitivity of the effect on {names.outcome}"
    return Report(title, tables, notes, frame, draw, e_value=e_values, bounds=bounds)
