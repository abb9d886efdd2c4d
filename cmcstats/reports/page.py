"""The study report: one HTML file that needs nothing else."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from cmcstats.display import figures, small_cells
from cmcstats.display.tables import Summary
from cmcstats.errors import CMCError
from cmcstats.methods.fit import Analysis
from cmcstats.reports.balance import BalanceReport
from cmcstats.reports.flow import flow_summary
from cmcstats.reports.methods_text import references, versions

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


def people_sections(fit: Analysis) -> list[Section]:
    balance = BalanceReport(fit)
    return [
        Section("Flow of participants", flow_summary(fit.cohort)),
        Section("Table 1", balance, balance.plot if len(balance.frame) else None),
    ]


def write_report(
    path: str | PathLike[str],
    fit: Analysis,
    sections: Callable[[], Sequence[Section]],
    paragraph: Callable[[], str],
) -> None:
    """The parts are made here, where small counts are masked."""
    if Path(path).suffix.lower() not in (".html", ".htm", ""):
        raise CMCError(f"The report is HTML, so {str(path)!r} should end in .html.")
    with small_cells.masking():
        page = _study_page(fit, sections(), paragraph())
    Path(path).expanduser().write_text(page, "utf-8")


def _study_page(fit: Analysis, sections: Sequence[Section], paragraph: str) -> str:
    control, *treated = fit.outcome.arm_names
    title = html.escape(f"Effect on {fit.outcome.name} of {', '.join(treated)} against {control}")
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n<body>\n<h1>{title}</h1>",
    ]
    for section in sections:
        heading = html.escape(section.heading)
        parts += [f"<h2>{heading}</h2>", section.summary.as_html()]
        if section.draw is not None:
            source = figures.as_data_url(section.draw)
            parts.append(f'<img alt="Figure: {heading}" src="{source}">')
    cited = "".join(f"<li>{reference}</li>" for reference in references(fit))
    parts += [
        f"<h2>Methods</h2>\n<p>{html.escape(paragraph)}</p>\n<ol>{cited}</ol>",
        f"<p>{html.escape(small_cells.NOTE)}</p>",
        f"<p>Software: {html.escape(versions())}.</p>\n</body>\n</html>\n",
    ]
    return "\n".join(parts)
