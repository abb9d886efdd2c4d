"""Reports on how the effect varies."""

from functools import partial

import numpy as np
import pandas as pd

from cmcstats.analyses.estimates import Estimate
from cmcstats.analyses.heterogeneity import Heterogeneity
from cmcstats.analyses.subgroups import LEAST_IN_GROUP_ARM, Subgroups
from cmcstats.display import small_cells
from cmcstats.display.plots import estimates
from cmcstats.display.reports.report import Report
from cmcstats.display.tables import Table
from cmcstats.display.wording import Names, ends, level, number, p_equals, pvalue
from cmcstats.learning.variation import Variation

_MOST_TERMS = 20
_ESTIMATE = ["estimate", "std_err", "ci_lower", "ci_upper"]


def subgroup_report(
    result: Subgroups, overall: Estimate, names: Names, by: str, alpha: float, caveat: str
) -> Report:
    frame = result.frame
    scale = frame["std_err"].min() * (10 if names.binary else 1)
    header, rows = [by, "n", "risk diff" if names.binary else "effect", "std err", *ends(alpha)], []
    for row in frame.to_dict("records"):
        cells = [
            str(row["group"]),
            small_cells.shown(row["n"]),
            *(number(row[name], scale) for name in _ESTIMATE),
        ]
        if names.binary:
            cells += [number(row[n], 1) for n in ("risk_ratio", "ratio_ci_lower", "ratio_ci_upper")]
        rows.append(cells)
    header += ["risk ratio", *ends(alpha)] * names.binary
    test = f"Test of equal effects: {p_equals(result.pvalue)}."
    if names.binary:
        test = (
            f"Test of equal risk differences: {p_equals(result.pvalue)}. "
            f"Of equal risk ratios: {p_equals(result.ratio_pvalue)}."
        )
    notes = [test, f"Contrast: {names.contrast}.", caveat]
    if frame["estimate"].hasnans:
        notes.append(
            f"An empty row has too few people: each arm needs {LEAST_IN_GROUP_ARM}, with outcomes "
            "that vary and, with groups=, two clusters."
        )
    table = Table(f"Average effects, with {level(alpha)} confidence intervals", header, rows)
    draw = partial(estimates.forest, frame, overall.value, names, by, alpha)
    extras = {"pvalue": result.pvalue, "ratio_pvalue": result.ratio_pvalue}
    return Report(f"{names.effect}, by {by}", [table], notes, frame, draw, **extras)


def heterogeneity_report(
    result: Heterogeneity, variation: Variation, names: Names, alpha: float
) -> Report:
    slope = result.slope.row(alpha) | {"pvalue": result.slope_pvalue}
    ratio_pvalue = variation.pvalue if names.binary and variation.calibrated else np.nan
    tests = {
        "risk difference" if names.binary else "effect": result.pvalue,
        "odds ratio": ratio_pvalue,
    }
    slope_row = (
        "Calibration slope",
        *(number(slope[n], 1) for n in _ESTIMATE),
        pvalue(result.slope_pvalue),
    )
    by_fifth = small_cells.without_small_means(result.fifths, ["predicted"])
    scale = by_fifth["std_err"].min()
    fifths = [
        (
            str(row["group"]),
            small_cells.shown(row["n"]),
            *(number(row[n], scale) for n in ["predicted", *_ESTIMATE]),
        )
        for row in by_fifth.to_dict("records")
    ]
    known = result.projection.dropna()
    terms = [
        (row["term"], *(number(row[n], row["std_err"]) for n in _ESTIMATE), pvalue(row["pvalue"]))
        for row in known.nsmallest(_MOST_TERMS, "pvalue").sort_index().to_dict("records")
    ]
    columns = ["std err", *ends(alpha)]
    tables = [
        Table(
            "",
            ["Test", "p"],
            [
                (f"One {name} for everyone", pvalue(p))
                for name, p in tests.items()
                if not np.isnan(p)
            ],
        ),
        Table(
            "Observed against the learner's held-out effects"
            + ", before calibration" * variation.calibrated,
            ["", "coef", *columns, "P(slope<=0)"],
            [slope_row],
        ),
        Table(
            "By fifth of the learner's effect",
            ["fifth", "n", "predicted", "observed", *columns],
            fifths,
        ),
        Table(
            "Best linear projection of the effect, per unit", ["", "coef", *columns, "P>|t|"], terms
        ),
    ]
    notes = [
        "A slope near 1 means that the learner's differences are real and of the right size; near "
        "0, that they are noise. A large p-value does not show that effects are equal. Intervals "
        f"are {level(alpha)} confidence intervals, with no allowance for multiple tests.",
        "The learner predicts one effect for everyone, so there is no slope."
        * np.isnan(slope["estimate"]).item(),
        f"Shown: the {_MOST_TERMS} smallest p-values of the {len(known)} in .projection."
        * (len(known) > _MOST_TERMS),
        "There are too many terms, or too few people, for a projection."
        * (not terms and len(result.projection) > 0),
    ]
    frame = pd.DataFrame([slope], index=["calibration_slope"])
    draw = partial(estimates.fifths, by_fifth, names, alpha)
    extras = {"slope": slope["estimate"], "pvalue": result.pvalue, "ratio_pvalue": ratio_pvalue}
    extras_frames = {"fifths": result.fifths, "projection": result.projection}
    title = f"Does the effect on {names.outcome} vary?"
    return Report(title, tables, notes, frame, draw, **extras, **extras_frames)
