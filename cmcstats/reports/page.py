"""The study report: one HTML file that needs nothing else."""

import base64
import html
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cmcstats.display import small_cells
from cmcstats.display.tables import Summary, Table
from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.study import CONTROL, TREATED
from cmcstats.methods.fit import Fit
from cmcstats.reports import settings
from cmcstats.reports.settings import REFERENCES, methods_paragraph, versions

_STYLE = """
:root {color-scheme: light dark}
body {font: 15px/1.45 system-ui, sans-serif; max-width: 50em; margin: 2em auto; padding: 0 1em}
h1 {font-size: 1.6em} h2 {margin-top: 1.8em; border-bottom: 1px solid #888}
img {display: block; max-width: 100%; width: 42em; margin: 1em auto; background: white}
.cmcstats {overflow-x: auto}
@media print {table, img {break-inside: avoid} h2, h4 {break-after: avoid}}
"""


@dataclass(frozen=True)
class Section:
    """`draw` makes a figure. It must show groups of people, and never one person."""

    heading: str
    summary: Summary
    draw: Callable[..., Any] | None = None


def flow_summary(cohort: Cohort) -> Summary:
    flow, study = cohort.flow, cohort.study
    steps = {
        "Rows given": flow.given,
        "Outside the subset": flow.outside_subset,
        "In other arms": flow.other_arms,
        f"Dropped for missing values ({settings.by_arm(flow.dropped)})": flow.dropped.sum(),
        "With weight 0": flow.zero_weight,
        "Analysed": len(study),
        "Analysed, treated": study.arms[TREATED].sum(),
        "Analysed, control": study.arms[CONTROL].sum(),
    }
    rows = [(step, small_cells.shown(count)) for step, count in steps.items() if count]
    if any(map(small_cells.is_masked, steps.values())):
        rows[0] = ("Rows given", f"about {round(flow.given, -1)}")
    notes = [f"Dropped: {settings.dropped(cohort)}."] if flow.dropped.sum() else []
    return Summary("From the data to the analysis", [Table("", ["", "people"], rows)], notes)


def study_page(fit: Fit, sections: Sequence[Section]) -> str:
    (control, treated), paragraph = fit.outcome.arm_names, methods_paragraph(fit)
    title = html.escape(f"Effect on {fit.outcome.name} of {treated} against {control}")
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
    ]
    for section in sections:
        parts += [f"<h2>{section.heading}</h2>", section.summary.as_html()]
        if section.draw is not None:
            source = _picture(section.draw)
            parts.append(f'<img alt="Figure: {section.heading}" src="{source}">')
    references = "".join(f"<li>{reference}</li>" for reference in REFERENCES)
    parts += [
        f"<h2>Methods</h2>\n<p>{html.escape(paragraph)}</p>\n<ol>{references}</ol>",
        f"<p>{html.escape(small_cells.NOTE)}</p>",
        f"<p>Software: {html.escape(versions())}.</p>\n</body>\n</html>\n",
    ]
    return "\n".join(parts)


def _picture(draw: Callable[..., Any]) -> str:
    import matplotlib.pyplot as plt

    with plt.ioff():
        figure, buffer = draw(ax=None), io.BytesIO()
    figure.savefig(buffer, format="png", dpi=140)
    plt.close(figure)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
