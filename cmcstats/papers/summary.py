"""The summary of a method that gives only intervals."""

from cmcstats.arrays import Floats
from cmcstats.display.small_cells import (
    join,
)
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import (
    level,
    number,
)
from cmcstats.papers.intervals import IntervalFit
from cmcstats.reports.analyses.sensitivity import typical_interval
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.text.extrapolated import average_answer
from cmcstats.reports.text.settings import facts_table
from cmcstats.reports.text.summary import (
    SPARE_ROWS,
    averages_table,
    checks_table,
    variation_sentence,
    variation_table,
)


def interval_summary(fit: IntervalFit, title: str, intervals: Floats, alpha: float) -> Summary:
    typical = typical_interval(intervals[:, 0], intervals[:, 1], fit.study.weights)
    scale = fit.known_outcomes.std()
    row = ("Median across people", *(number(end, scale) for end in typical.values()))
    caption = f"Typical {level(alpha)} prediction interval for one person's effect"
    tables = [facts_table(fit), averages_table(fit, alpha), variation_table(fit, alpha)]
    tables += [Table(caption, ["", "lower", "upper", "width"], [row]), checks_table(fit, [])]
    notes = [
        "A prediction interval is for one person's effect, and is not a confidence interval.",
        f"{causal_assumptions(fit)}, but nothing about how a person's two outcomes are related. "
        + fit.model.guarantee(fit),
    ]
    lead = join(" ", [*average_answer(fit, alpha), variation_sentence(fit)])
    return Summary(title, tables, notes, [lead]).on_one_screen(SPARE_ROWS)
