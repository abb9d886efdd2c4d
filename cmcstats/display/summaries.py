"""The summaries of the fits."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from cmcstats.analyses.averages import Contrast
from cmcstats.analyses.balance import sample_sizes
from cmcstats.analyses.estimates import Estimate
from cmcstats.analyses.individuals import CENTILES, LIKELY
from cmcstats.arrays import Floats, has_wild_value, weighted_quantiles
from cmcstats.display import small_cells
from cmcstats.display.settings import facts_table, has_few_events
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import ends, highest_level, level, number, p_equals, percent, pvalue
from cmcstats.inputs.checks import is_number
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.study import ARMS
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.variation import SIGNIFICANT, Variation

_AVERAGES = {
    "Crude": "Crude difference",
    "ATE": "ATE (everyone)",
    "ATT": "ATT (the treated)",
    "ATC": "ATC (the controls)",
}
_CAUSAL = "Assumes no unmeasured confounding and overlap"


@dataclass(frozen=True)
class Overview:
    """What every summary reports. `effects` are the held-out expected effects, and `slope` is that
    of observed effects on them before any calibration.
    """

    cohort: Cohort
    options: Options
    nuisance: Nuisance
    averages: dict[str, Contrast]
    effects: Floats
    variation: Variation
    slope: Estimate
    alpha: float


def continuous_summary(
    overview: Overview, method: str, by_rho: pd.DataFrame, coverage: pd.DataFrame, scores: list[int]
) -> Summary:
    options, shown = overview.options, level(overview.alpha)
    checks = [
        (f"Held-out coverage of outcomes, nominal {shown}", *map(percent, coverage["coverage"]))
    ]
    tables = [
        facts_table(overview.cohort, options, method),
        averages_table(overview),
        variation_table(overview),
        rho_table(by_rho, options.rho, overview.alpha, binary=False),
        _checks_table(overview, checks),
    ]
    exact = options.is_split and _can_guarantee(overview)
    claim = "guaranteed only for new people's potential outcomes" if exact else "approximate"
    notes = [
        "A prediction interval is for one person's effect. It is not a confidence interval, and "
        f"more data will not close it. Likely: probability over {LIKELY:.0%}.",
        f"{_CAUSAL}, and {_dependence(options.rho)}, which data cannot check. Coverage is {claim}.",
    ]
    if np.isinf(by_rho["width"]).any():
        arm, finite = ARMS[np.argmin(scores)], highest_level(1 - 2 / (min(scores) + 1))
        notes.append(
            f"With {small_cells.shown(min(scores))} scores in the {arm} arm, the highest finite "
            f"level is {finite}."
        )
    return Summary("Conformal Monte Carlo results", tables, notes)


def binary_summary(
    overview: Overview, method: str, by_rho: pd.DataFrame, calibration: pd.DataFrame
) -> Summary:
    arms = [calibration[calibration["target"] == arm] for arm in ARMS]
    checks = [
        (
            f"Held-out calibration, {name} fifth: risk / observed",
            *(_risks(arm.iloc[place]) for arm in arms),
        )
        for name, place in (("low", 0), ("top", -1))
        if not has_few_events(overview.cohort.study)
    ]
    tables = [
        facts_table(overview.cohort, overview.options, method),
        averages_table(overview),
        variation_table(overview),
        rho_table(by_rho, overview.options.rho, overview.alpha, binary=True),
        _checks_table(overview, checks),
    ]
    notes = [
        "Effect +1: the event happens only if treated. Effect -1: only if not.",
        f"{_CAUSAL}. The chances of each effect are approximate and also assume "
        f"{_dependence(overview.options.rho)}, which data cannot check.",
    ]
    return Summary("Conformal Monte Carlo results", tables, notes)


def interval_summary(
    overview: Overview, title: str, method: str, typical: dict[str, float], guarantee: str
) -> Summary:
    scale = _outcome_scale(overview)
    row = ("Median across people", *(number(value, scale) for value in typical.values()))
    shown = f"Typical {level(overview.alpha)} prediction interval for one person's effect"
    tables = [
        facts_table(overview.cohort, overview.options, method),
        averages_table(overview),
        variation_table(overview),
        Table(shown, ["", "lower", "upper", "width"], [row]),
        _checks_table(overview, []),
    ]
    notes = [
        "A prediction interval is for one person's effect. It is not a confidence interval.",
        f"{_CAUSAL}, but nothing about how a person's two outcomes are related. {guarantee}",
    ]
    return Summary(title, tables, notes)


def averages_table(overview: Overview) -> Table:
    alpha, binary = overview.alpha, overview.cohort.study.binary
    scale = overview.averages["ATE"].difference.error * (10 if binary else 1)
    rows = []
    for name, contrast in overview.averages.items():
        if name == "Crude" and has_few_events(overview.cohort.study):
            continue
        estimate = contrast.difference
        values = [
            number(v, scale) for v in (estimate.value, estimate.error, *estimate.interval(alpha))
        ]
        if binary:
            ratios = [number(value, 1) for value in contrast.ratio(alpha)]
            rows.append((name, *values, pvalue(estimate.pvalue), *ratios))
        else:
            rows.append((_AVERAGES[name], *values, pvalue(estimate.pvalue)))
    header = ["", "risk diff" if binary else "coef", "std err", *ends(alpha), "P>|t|"]
    header += ["risk ratio", *ends(alpha)] * binary
    control, treated = map(percent, overview.averages["ATE"].means)
    note = f"Adjusted risk if everyone were treated: {treated}; if nobody were: {control}." * binary
    return Table(
        f"Average effects, with {level(alpha)} confidence intervals", header, rows, note=note
    )


def variation_table(overview: Overview) -> Table:
    study, variation = overview.cohort.study, overview.variation
    centiles = weighted_quantiles(overview.effects, study.row_weights, CENTILES)
    shown = [number(value, _outcome_scale(overview)) for value in centiles]
    if not variation.found:
        return Table("", [], [("Variation", _no_variation(overview, shown))])
    what = "odds ratio" if study.binary and variation.calibrated else "effect"
    note = f"Test of one {what} for everyone: {p_equals(variation.pvalue)}."
    slope, low, high = overview.slope.value, *overview.slope.interval(overview.alpha)
    if variation.calibrated:
        note += " Held-out data set this spread."
    elif not np.isnan(slope):
        note += f" Calibration slope {slope:z.2f} ({low:z.2f} to {high:z.2f}): "
        note += "1 if this spread is real, 0 if noise."
    return Table(
        "How the expected effect varies between people",
        ["Centile", *(f"{100 * share:.0f}th" for share in CENTILES)],
        [("Risk difference" if study.binary else "Expected effect", *shown)],
        note=note,
    )


def _no_variation(overview: Overview, centiles: list[str]) -> str:
    study, variation = overview.cohort.study, overview.variation
    what = "odds ratio" if study.binary and variation.calibrated else "effect"
    finding = f"No variation in the {what} was found ({p_equals(variation.pvalue)})"
    if not study.x.shape[1]:
        return "With no covariates, everyone has the same expected effect."
    if not variation.calibrated:
        return f"{finding}, so take any differences between people's expected effects as noise."
    if variation.pvalue < SIGNIFICANT:
        finding = (
            f"The {what} may vary ({p_equals(variation.pvalue)}), but this learner found no "
            "variation that holds up"
        )
    if not study.binary and has_wild_value(study.y):
        return (
            f"{finding}, so everyone's expected effect is {centiles[2]}: the ATE with one extreme "
            "outcome pulled in."
        )
    if not study.binary:
        return f"{finding}, so everyone's expected effect is the ATE."
    return (
        f"{finding}, so everyone gets the same one. Risk differences then follow baseline risk: "
        f"90% lie from {centiles[0]} to {centiles[-1]}."
    )


def rho_table(frame: pd.DataFrame, assumed: float, alpha: float, *, binary: bool) -> Table:
    names = [f"rho = {rho:g}" + " (assumed)" * (rho == assumed) for rho in frame["rho"]]
    if binary:
        title = "Expected share of people with each effect"
        header = ["effect -1", "effect 0", "effect +1"]
        none = 1 - frame["p_negative"] - frame["p_positive"]
        columns = [map(percent, c) for c in (frame["p_negative"], none, frame["p_positive"])]
    else:
        title = f"Typical {level(alpha)} prediction interval for one person's effect"
        header = ["lower", "upper", "likely above 0", "likely below 0"]
        scale = frame["width"].max() / 4
        columns = [
            map(partial(number, scale=scale), frame[end]) for end in ("pi_lower", "pi_upper")
        ]
        columns += [map(percent, frame[share]) for share in ("likely_positive", "likely_negative")]
    return Table(title, ["Noise correlation", *header], list(zip(names, *columns, strict=True)))


def _checks_table(overview: Overview, checks: list[tuple[str, ...]]) -> Table:
    study, propensity = overview.cohort.study, overview.nuisance.propensity
    flags, arms = overview.nuisance.low_overlap, [study.arm(0), study.arm(1)]
    sizes = sample_sizes(study, propensity)["effective_after"]
    rows = [
        *checks,
        ("Overlap: range of propensities", *(_range(propensity[rows]) for rows in arms)),
        (
            "Overlap: people with few counterparts",
            *(small_cells.shown(flags[rows].sum()) for rows in arms),
        ),
        ("Effective sample size after weighting", *(f"{size:.0f}" for size in sizes)),
    ]
    return Table("", ["Checks", *ARMS], rows)


def _risks(fifth: pd.Series) -> str:
    if fifth["n"] < small_cells.FEWEST:
        return "too few"
    return f"{fifth['predicted']:.3f} / {fifth['observed']:.3f}"


def _can_guarantee(overview: Overview) -> bool:
    """It takes independent people, and a propensity that new people can have too."""
    options, cohort = overview.options, overview.cohort
    is_known = is_number(options.propensity) or "propensity" in cohort.reader.columns
    return is_known and cohort.study.clusters is None and options.weights is None


def _range(values: Floats) -> str:
    return f"{values.min():.2f} to {values.max():.2f}"


def _outcome_scale(overview: Overview) -> float:
    return float(overview.cohort.study.y.std())


def _dependence(rho: float) -> str:
    if rho == 0:
        return "independent noise in a person's two potential outcomes (rho = 0)"
    return f"correlated noise in a person's two potential outcomes (rho = {rho:g})"
