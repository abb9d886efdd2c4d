"""The report on what the estimates assume."""

from functools import partial

import pandas as pd

from cmcstats.display.plots import estimates
from cmcstats.display.reports.report import Report
from cmcstats.display.summaries import rho_table
from cmcstats.display.tables import Table
from cmcstats.display.wording import Names, level, number, percent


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
