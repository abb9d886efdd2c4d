"""The main results of a paper: in sentences, and in the table of effects."""

from collections.abc import Iterator

import numpy as np

from cmcstats.data.study import CONTROL, TREATED
from cmcstats.display.small_cells import Text, join, revealing
from cmcstats.display.tables import Row, Table
from cmcstats.display.wording import (
    capitalised,
    ci,
    joined,
    number,
    p_equals,
    pvalue,
    ratio,
    ratio_in_sentence,
)
from cmcstats.estimation.estimates import Estimate
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.analyses.means import arm_means
from cmcstats.reports.analyses.sensitivity import e_values
from cmcstats.reports.analyses.trend import on_trend
from cmcstats.reports.disclosure import has_small_event_count
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.paper.contents import Contents, PairAnalyses
from cmcstats.reports.text.adherence import on_adherence
from cmcstats.reports.text.extrapolated import cautions, overlaps_poorly
from cmcstats.reports.text.ratios import (
    has_conditional,
    needed_sentence,
    needed_to_treat,
    not_proportional,
)


def main_finding(contents: Contents, *, in_full: bool) -> Text:
    """The primary estimate and the ratio. The abstract's is not `in_full`."""
    fit = contents.fit
    alpha = contents.alpha
    sentences = cautions(fit) if contents.has_people else []
    if isinstance(fit, JointFit):
        sentences += [*_several_arms(fit, contents.pair_fits, alpha), on_trend(fit, alpha)]
    else:
        sentences.append(_difference(fit, alpha, fit.relative if fit.outcome.has_ratio else None))
    changing = not_proportional(contents.pair_fits, past=True)
    if in_full and contents.risk_fit is not None and not has_small_event_count(fit):
        changing = changing or "No departure from proportional hazards was found."
    sentences.append(changing)
    for each in filter(overlaps_poorly, contents.pair_fits if contents.has_people else []):
        gap = units_of(each).in_sentence(*each.overlap_average.difference.with_ends(alpha), alpha)
        arm = f" for {each.outcome.arm_names[TREATED]}" * isinstance(fit, JointFit)
        sentences.append(f"In the overlap population, the difference{arm} was {gap}.")
    if isinstance(fit, MonteCarloFit):
        sentences.append(on_adherence(fit, alpha, past=True))
    if in_full and isinstance(fit, MonteCarloFit):
        others = contents.pairs[0].other_scales
        sentences += [_difference(other, alpha, None) for other in others]
        sentences += [needed_sentence(each, alpha, past=True) for each in (fit, *others)]
    return join(" ", [*sentences, presenter_for(fit.outcome).caution])


def _several_arms(fit: JointFit, pairs: list[MonteCarloFit], alpha: float) -> Iterator[Text]:
    words = presenter_for(fit.outcome).words
    units = units_of(fit)
    test = fit.arm_tests.pvalue
    finding = "differed" if test < alpha else "did not clearly differ"
    yield f"The {words.mean} of {fit.outcome.name} {finding} between the arms ({p_equals(test)})."
    names = fit.outcome.arm_names
    means = map(units.mean, arm_means(fit.scores, alpha)["estimate"])
    by_arm = joined([f"{mean} with {name}" for mean, name in zip(means, names, strict=True)])
    yield revealing(f"Adjusted, it was {by_arm}.", when=has_small_event_count(fit), instead="")
    gaps = [units.effect(*pair.averages["ATE"].difference.with_ends(alpha)) for pair in pairs]
    by_arm = joined([f"{gap} for {name}" for gap, name in zip(gaps, names[1:], strict=True)])
    in_units = " in points" * units.is_risk
    yield f"Against {names[CONTROL]}, the difference{in_units} ({ci(alpha)}) was {by_arm}."
    if fit.outcome.has_ratio:
        ratios = [ratio(*pair.relative.exponentiated(alpha)) or "not estimable" for pair in pairs]
        yield f"In the same order, the {words.relative} was {joined(ratios)}."


def _difference(fit: MonteCarloFit, alpha: float, relative: Estimate | None) -> Text:
    words = presenter_for(fit.outcome).words
    units = units_of(fit)
    contrast = fit.averages["ATE"]
    control, treated = fit.outcome.arm_names
    means = [units.mean(mean.value) for mean in contrast.means]
    gap = units.in_sentence(*contrast.difference.with_ends(alpha), alpha)
    if relative is not None and not np.isnan(relative.value):
        gap += (
            f"; the {words.relative} was {ratio_in_sentence(*relative.exponentiated(alpha), alpha)}"
        )
    what = f"adjusted {words.mean} of {fit.outcome.name}"
    return revealing(
        f"The {what} was {means[TREATED]} with {treated} and {means[CONTROL]} with {control}, a "
        f"difference of {gap}.",
        when=has_small_event_count(fit),
        instead=f"With {treated} against {control}, the {what} differed by {gap}.",
    )


def on_confounding(contents: Contents) -> str:
    """Each comparison's E-values."""
    parts = []
    for fit in contents.pair_fits:
        log_ratio = fit.outcome.log_risk_ratio(fit.study.observed, fit.averages["ATE"])
        estimate, limit = e_values(log_ratio, contents.alpha)
        arm = f" for {fit.outcome.arm_names[TREATED]}" * (len(contents.pairs) > 1)
        if not np.isnan(estimate):
            parts.append(
                f"{number(estimate, 1)} ({number(limit, 1)} for the confidence limit){arm}"
            )
    caveat = presenter_for(contents.fit.outcome).e_value_caveat
    return f"The E-value was {joined(parts) or 'not estimable'}.{caveat}"


def effects_table(contents: Contents) -> Table:
    """A row for each measure, under a heading for each of several arms."""
    fit = contents.fit
    alpha = contents.alpha
    is_one = len(contents.pairs) == 1
    rows: list[Row] = []
    for place, pair in enumerate(contents.pairs):
        measures = list(_measures(pair, alpha))
        if isinstance(fit, JointFit):
            tests = fit.arm_tests
            ends = units_of(pair.fit).effect(
                tests.estimates[place].value, *tests.intervals(alpha)[place]
            )
            measures.insert(
                1, ["The same, by Dunnett's method", "", ends, pvalue(tests.pvalues[place])]
            )
            rows.append([pair.fit.cohort.arm_headings[TREATED], "", "", ""])
        rows += [["  " * (not is_one) + name, *cells] for name, *cells in measures]
    presenter = presenter_for(fit.outcome)
    notes = [f"Contrast: {presenter.contrast}. Differences were taken before rounding."]
    if has_conditional(contents.pair_fits[0]):
        notes.append(
            "A marginal ratio compares everyone in one arm with everyone in the other. A "
            "conditional one compares people at the same baseline risk."
        )
    # Unadjusted figures are for the study's own people, and would give away a few events.
    hides_crude = fit.whom is not None or has_small_event_count(fit) or not contents.has_covariates
    header = [
        "",
        f"Unadjusted ({ci(alpha)})",
        f"{'Adjusted' if contents.has_covariates else 'Estimate'} ({ci(alpha)})",
        "P",
    ]
    name = presenter.subject
    return Table(f"Effect on {name}", header, rows, 1, " ".join(notes), [1] * hides_crude)


def _measures(pair: PairAnalyses, alpha: float) -> Iterator[list[str]]:
    """Each row's title, its unadjusted and adjusted cells, and its p-value."""
    fit = pair.fit
    words = presenter_for(fit.outcome).words

    def difference(each: MonteCarloFit) -> list[str]:
        units = units_of(each)
        gaps = each.crude.difference, each.averages["ATE"].difference
        title = capitalised(presenter_for(each.outcome).difference_title)
        return [
            title,
            *(units.effect(*gap.with_ends(alpha)) for gap in gaps),
            pvalue(gaps[1].pvalue),
        ]

    def relative(title: str, crude: Estimate | None, adjusted: Estimate) -> list[str]:
        cells = [
            "" if each is None else ratio(*each.exponentiated(alpha)) for each in (crude, adjusted)
        ]
        return [capitalised(title), cells[0], cells[1] or "not estimable", pvalue(adjusted.pvalue)]

    yield difference(fit)
    if fit.whom is None and overlaps_poorly(fit):
        gap = fit.overlap_average.difference
        cell = units_of(fit).effect(*gap.with_ends(alpha))
        yield ["The same, in the overlap population", "", cell, pvalue(gap.pvalue)]
    if fit.compliers is not None:
        row = fit.compliers.row(alpha)
        cell = units_of(fit).effect(row["estimate"], row["ci_lower"], row["ci_upper"])
        yield [
            "The same, in compliers",
            "",
            "unbounded" if np.isinf(row["ci_upper"]) else cell,
            pvalue(row["pvalue"]),
        ]
    yield from map(difference, pair.other_scales)
    risks = [each for each in (fit, *pair.other_scales) if not each.outcome.has_intervals]
    for each in risks:
        yield relative("risk ratio", each.crude.log_ratio, each.averages["ATE"].log_ratio)
    if fit.outcome.has_ratio:
        title = words.relative + ", marginal" * has_conditional(fit)
        yield relative(title, fit.crude_relative, fit.relative)
    if has_conditional(fit):
        yield relative(f"{words.relative}, conditional", None, fit.conditional)
    for each in risks:
        if needed := needed_to_treat(each, alpha):
            yield [needed[0], "", needed[1], ""]
