"""Reports: a frame of numbers, its printout and its plot."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cmcstats.analyses.estimates import Estimate
from cmcstats.analyses.heterogeneity import Heterogeneity
from cmcstats.analyses.subgroups import LEAST_IN_GROUP_ARM, Subgroups
from cmcstats.display.plots import checks, estimates
from cmcstats.display.summaries import rho_table
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import Names, ends, level, number, p_equals, percent, pvalue
from cmcstats.inputs.study import ARMS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ESTIMATE = ["estimate", "std_err", "ci_lower", "ci_upper"]


class Report(Summary):
    """The result of an analysis. It prints and exports as a `Summary` does.

    Attributes
    ----------
    frame : DataFrame
        The numbers, unrounded. The method that made the report lists any other attributes.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
    >>> list(res.balance().frame["variable"])
    ['x0', 'x1']
    """

    def __init__(
        self,
        title: str,
        tables: list[Table],
        notes: list[str],
        frame: pd.DataFrame,
        draw: Callable[..., "Figure"],
        **extras: Any,
    ) -> None:
        super().__init__(title, tables, notes)
        self.frame, self._draw = frame, draw
        vars(self).update(extras)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Draw the report, on `ax` if it is given, and return the figure."""
        return self._draw(ax=ax)


def coverage_report(
    frame: pd.DataFrame, calibration: pd.DataFrame, names: Names, by: str | None, *, held_out: bool
) -> Report:
    labels = ["target", *["group"] * (by is not None)]
    scale = frame["width"][np.isfinite(frame["width"])].max()
    rows = [
        (
            *(str(row[name]) for name in labels),
            level(1 - row["nominal"]),
            *(percent(row[name]) for name in ("coverage", "ci_lower", "ci_upper")),
            number(row["width"], scale),
            str(row["n"]),
        )
        for row in frame.to_dict("records")
    ]
    header = [
        "target",
        *[by or ""] * (by is not None),
        "nominal",
        "coverage",
        *ends(0.05),
        "width",
        "n",
    ]
    tables = [Table("Share of values inside their prediction intervals", header, rows, len(labels))]
    notes = [f"The ends are 95% binomial intervals. Contrast: {names.contrast}."]
    if "effect" not in set(frame["target"]):
        notes.append("Nobody's effect is observed, so the coverage of effects cannot be measured.")
    draw: Callable[..., Figure] = partial(checks.coverage, frame, names, by)
    if names.binary and len(calibration):
        tables.insert(0, _calibration_table(calibration, by))
        notes.append("Intervals on 0 and 1 mostly over-cover, so judge the risks by calibration.")
        draw = partial(checks.calibration, calibration, names)
    elif held_out and by is None:
        notes.append("Overall coverage is near nominal almost by design: try by= or newdata too.")
    where = "held-out people" if held_out else "new data"
    title = f"Coverage for {names.outcome}, on {where}"
    return Report(title, tables, notes, frame, draw, calibration=calibration)


def _calibration_table(frame: pd.DataFrame, by: str | None) -> Table:
    risks = ["predicted", "observed", "ci_lower", "ci_upper"]
    rows = [
        (row["target"], str(row["group"]), *(number(row[name]) for name in risks), str(row["n"]))
        for row in frame.to_dict("records")
    ]
    header = ["arm", by or "fifth of risk", "predicted", "observed", *ends(0.05), "n"]
    return Table("Calibration of the risks", header, rows, 2)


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


def subgroup_report(
    result: Subgroups, overall: Estimate, names: Names, by: str, alpha: float, caveat: str
) -> Report:
    frame = result.frame
    scale = frame["std_err"].min() * (10 if names.binary else 1)
    header, rows = [by, "n", "risk diff" if names.binary else "effect", "std err", *ends(alpha)], []
    for row in frame.to_dict("records"):
        cells = [
            str(row["group"]),
            str(row["n"]),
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
            f"An estimate needs {LEAST_IN_GROUP_ARM} people from two clusters or more in each arm, "
            "and outcomes that vary."
        )
    table = Table(f"Average effects, with {level(alpha)} confidence intervals", header, rows)
    draw = partial(estimates.forest, frame, overall.value, names, by, alpha)
    extras = {"pvalue": result.pvalue, "ratio_pvalue": result.ratio_pvalue}
    return Report(f"{names.effect}, by {by}", [table], notes, frame, draw, **extras)


def heterogeneity_report(result: Heterogeneity, names: Names, alpha: float) -> Report:
    slope = result.slope.row(alpha) | {"pvalue": result.pvalue}
    slope_row = (
        "Calibration slope",
        *(number(slope[n], 1) for n in _ESTIMATE),
        pvalue(result.pvalue),
    )
    scale = result.fifths["std_err"].min()
    fifths = [
        (
            str(row["group"]),
            str(row["n"]),
            *(number(row[n], scale) for n in ["predicted", *_ESTIMATE]),
        )
        for row in result.fifths.to_dict("records")
    ]
    terms = [
        (row["term"], *(number(row[n], row["std_err"]) for n in _ESTIMATE), pvalue(row["pvalue"]))
        for row in result.projection.dropna().to_dict("records")
    ]
    columns = ["std err", *ends(alpha)]
    tables = [
        Table(
            "Observed against held-out predicted effects",
            ["", "coef", *columns, "P(slope<=0)"],
            [slope_row],
        ),
        Table(
            "By fifth of predicted effect",
            ["fifth", "n", "predicted", "observed", *columns],
            fifths,
        ),
        Table(
            "Best linear projection of the effect, per unit", ["", "coef", *columns, "P>|z|"], terms
        ),
    ]
    notes = [
        "A slope near 1 means that the predicted differences are real and of the right size; near "
        "0, that they are noise. A large p-value does not show that effects are equal. Intervals "
        f"are {level(alpha)} confidence intervals, with no allowance for multiple tests.",
        "The model predicts one effect for everyone, so there is no slope."
        * np.isnan(slope["estimate"]).item(),
        "There are too many terms for a projection." * (not terms and len(result.projection) > 0),
    ]
    frame = pd.DataFrame([slope], index=["calibration_slope"])
    draw = partial(estimates.fifths, result.fifths, names, alpha)
    extras = {"slope": slope["estimate"], "pvalue": result.pvalue}
    extras_frames = {"fifths": result.fifths, "projection": result.projection}
    title = f"Does the effect on {names.outcome} vary?"
    return Report(title, tables, notes, frame, draw, **extras, **extras_frames)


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


def comparison_report(
    frame: pd.DataFrame, names: Names, alpha: float, *, has_truth: bool
) -> Report:
    scale = frame["width"][np.isfinite(frame["width"])].min() / 4
    shares = ["coverage", "ci_lower", "ci_upper"]
    sizes = ["width", "rmse", "crps", *["effect_width"] * (not has_truth)]
    rows = [
        (
            str(name),
            *(percent(row[n]) for n in shares),
            *(number(row[n], scale) for n in sizes),
            f"{row['n']:.0f}",
        )
        for name, row in frame.iterrows()
    ]
    header = [
        "",
        "coverage",
        *ends(0.05),
        "width",
        "RMSE",
        "CRPS",
        *["effect width"] * (not has_truth),
        "n",
    ]
    subject = "true individual effects" if has_truth else "observed outcomes"
    notes = [
        "No true effects were given, so this compares what can be observed: each person's own "
        "outcome, and the width of the effect's interval. It cannot show which fit covers "
        "effects. Meta-learners predict no outcomes." * (not has_truth),
        "Lower is better for the error of the expected value (RMSE) and of the whole distribution "
        "(CRPS), which not every method gives. Compare widths only at like coverage.",
        "The fits are judged on different people." * (frame["n"].nunique() > 1),
    ]
    table = Table(f"{level(alpha)} prediction intervals against {subject}", header, rows)
    draw = partial(checks.comparison, frame, alpha, subject)
    return Report(f"Comparison of fits for {names.outcome}", [table], notes, frame, draw)


def order_report(frame: pd.DataFrame, kind: str) -> Report:
    scale = frame["true_score"].abs().max()
    shown = frame[frame["level"].isin([0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99])]
    rows = [
        (level(1 - at), number(pseudo, scale), number(true, scale), "yes" if holds else "no")
        for at, pseudo, true, holds in shown.itertuples(index=False)
    ]
    failing = frame["level"][~frame["holds"]]
    verdict = "The order holds at every level from 1% to 99%."
    if len(failing):
        verdict = f"The highest level at which the order fails is {level(1 - failing.max())}."
    table = Table(
        "Quantiles of the scores", ["level", "pseudo-outcome", "true effect", "holds"], rows
    )
    notes = [
        verdict,
        "Intervals cover true effects at levels where the pseudo-outcome's score is larger.",
    ]
    title = f"Stochastic order of the {kind}-learner's conformity scores"
    return Report(title, [table], notes, frame, partial(checks.score_order, frame, kind))
