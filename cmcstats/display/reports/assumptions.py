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
    rows = []
    for row in frame.to_dict("records"):
        name, scale = row["variable"], 3 * np.fmax(row["control_sd"], row["treated_sd"])
        if row["level"]:
            name, cells = f"{name}: {row['level']}", [percent(row[arm]) for arm in ARMS]
        else:
            cells = [f"{number(row[a], scale)} ({number(row[f'{a}_sd'], scale)})" for a in ARMS]
        missing = f"{row['missing_control']} / {row['missing_treated']}"
        rows.append(
            (name, *cells, missing, *(number(row[c], 1) for c in ("smd_before", "smd_after")))
        )
    titles = {"n": "People", "effective_after": "Effective size after propensity weighting"}
    if weighted:
        titles = {
            "n": "People",
            "effective_before": "Effective size with sampling weights",
        } | titles
    counts = [(title, *(f"{size:.0f}" for size in sizes[name])) for name, title in titles.items()]
    tables = [
        Table("", ["Mean (SD) or share", *ARMS, "missing", "SMD", "weighted"], rows),
        Table("", ["", *ARMS], counts),
    ]
    notes = [
        f"Contrast: {names.contrast}. SMD: standardised mean difference, before and after "
        "propensity weighting; 0.1 is a common limit. Missing: control / treated, counted before "
        "rows were dropped." + " Means use the sampling weights." * weighted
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
            "Expected share of people with an effect above 0",
            ["Noise correlation", "share"],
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
