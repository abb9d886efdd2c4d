"""Plots of individual effects."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from cmcstats.arrays import Floats, weighted_quantiles
from cmcstats.conformal.distributions import Distribution, interval
from cmcstats.display.plots import style
from cmcstats.display.plots.style import BLUE, INK, ORANGE, PALE, REFERENCE
from cmcstats.display.wording import Names, level, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_DRAWN = 150
_MASS = 30
_LEVELS = (np.arange(1000) + 0.5) / 1000


def distribution(
    person: Distribution, risks: Floats, names: Names, alpha: float, ax: "Axes | None"
) -> "Figure":
    ax = style.axes(ax)
    title, zero = "One person's predictive distribution", np.zeros(1)
    above, below = 1 - person.ecdf(zero)[0], person.ecdf(zero, inclusive=False)[0]
    if names.binary:
        labels = [
            "-1: event only\nif not treated",
            "0: same outcome\neither way",
            "+1: event only\nif treated",
        ]
        bars = ax.bar(
            labels, [below, 1 - below - above, above], 0.6, color=[ORANGE, "#CCCCCC", BLUE]
        )
        ax.bar_label(bars, fmt="%.3f", padding=2)
        ax.set_ylim(0, 1.08)
        title = f"One person: risk {risks[1]:.0%} if treated, {risks[0]:.0%} if not"
        return style.finish(ax, title, f"Effect on {names.outcome}", "Probability")
    mean = person.mean()
    draws = person.invert(_LEVELS[None])[0]
    lower, upper, unbounded = style.within_view(*interval(person, alpha), draws)
    spread = max(
        np.subtract(*np.quantile(draws, [0.9, 0.1])), draws.std() / 10, 1e-9 * abs(mean[0]), 1e-300
    )
    start, stop = min(draws[4], lower[0]) - spread / 5, max(draws[-5], upper[0]) + spread / 5
    grid = np.union1d(
        np.linspace(start, stop, 400), [lower[0], upper[0], np.clip(2e-9 * spread, start, stop)]
    )
    bumps = norm.pdf(grid[:, None], draws, spread / 14) / len(draws)
    density, has_masses = bumps.sum(axis=1), np.unique(draws, return_counts=True)[1].max() >= _MASS

    def shade(low: float, high: float, label: str, **look: Any) -> None:
        # Smoothing spreads a point mass across an edge, so shade each wholly or not at all.
        whole = bumps @ ((low <= draws) & (draws <= high))
        cut = np.where((low <= grid) & (grid <= high), density, np.nan)
        ax.fill_between(grid, whole if has_masses else cut, label=label, linewidth=0, **look)

    span = unbounded or f": {number(lower[0], spread)} to {number(upper[0], spread)}"
    shade(lower[0], upper[0], f"{level(alpha)} prediction interval{span}", color=PALE)
    hatching = {"facecolor": "none", "edgecolor": BLUE, "hatch": "///"}
    shade(1e-9 * spread, np.inf, f"P(effect > 0) = {above:.2f}", **hatching)
    ax.plot(grid, density, color=INK, linewidth=1.2)
    ax.axvline(
        mean[0], color=INK, linestyle=":", label=f"Expected effect: {number(mean[0], spread)}"
    )
    ax.set_ylim(bottom=0)
    return style.finish(ax, title, names.effect, "Density (smoothed)")


def evenly_ranked(effects: Floats) -> tuple[np.ndarray, Floats]:
    """At most as many people as a plot can tell apart, and their ranks as percentages."""
    ranks = np.unique(np.linspace(0, len(effects) - 1, _MOST_DRAWN).round().astype(int))
    return effects.argsort(kind="stable")[ranks], 100 * (ranks + 0.5) / len(effects)


def intervals(
    people: Distribution,
    ranks: Floats,
    n_people: int,
    names: Names,
    alpha: float,
    ax: "Axes | None",
) -> "Figure":
    ax, mean, zero = style.axes(ax), people.mean(), np.zeros(len(ranks))
    thickness = min(250 / len(ranks), 4)
    if names.binary:
        ax.vlines(ranks, 0, 1 - people.ecdf(zero), PALE, lw=thickness, label="Chance of effect +1")
        prevented = people.ecdf(zero, inclusive=False)
        ax.vlines(
            ranks, -prevented, 0, ORANGE, lw=thickness, label="Chance of effect -1 (downwards)"
        )
    else:
        lower, upper, unbounded = style.within_view(*interval(people, alpha), mean)
        label = f"{level(alpha)} prediction interval{unbounded}"
        ax.vlines(ranks, lower, upper, PALE, lw=thickness, label=label)
        ax.margins(y=0 if unbounded else 0.05)
    ax.plot(
        ranks, mean, ".", color=BLUE, markersize=max(1.5 * thickness, 4), label="Expected effect"
    )
    ax.axhline(0, **REFERENCE | {"zorder": 3})
    shown = f"{len(ranks)} of {n_people}" if len(ranks) < n_people else str(n_people)
    x = "People, ranked by expected effect (%)"
    return style.finish(ax, f"Individual effects of {shown} people", x, names.effect, columns=3)


def profile(
    frame: pd.DataFrame, covariate: str, names: Names, alpha: float, ax: "Axes | None"
) -> "Figure":
    mean = frame["mean"].to_numpy()
    lower, upper = frame[["pi_lower", "pi_upper"]].to_numpy().T
    lower, upper, unbounded = style.within_view(lower, upper, mean)
    bands = [(frame["low"], frame["high"], "#6FB1DC", "Middle 80% of expected effects")]
    if not names.binary:
        bands.insert(
            0, (lower, upper, PALE, f"Typical {level(alpha)} prediction interval{unbounded}")
        )
    title = f"Effects by {covariate}"
    line: dict[str, Any] = {"color": INK, "label": "Mean expected effect"}
    if "position" in frame:
        ax = style.axes(ax)
        for low, high, colour, label in bands:
            ax.fill_between(frame["position"], low, high, color=colour, linewidth=0, label=label)
        ax.plot(frame["position"], mean, marker="o", markersize=3, **line)
        ax.axhline(0, **REFERENCE)
        ax.margins(y=0 if unbounded else 0.05)
        return style.finish(ax, title, covariate, names.effect)
    ax = style.row_axes(ax, list(frame["group"]))
    for low, high, colour, label in bands:
        ax.hlines(frame.index, low, high, colour, linewidth=8, label=label)
    ax.plot(mean, frame.index, "o", markersize=5, **line)
    ax.set_xmargin(0 if unbounded else 0.05)
    ax.axvline(0, **REFERENCE)
    return style.finish(ax, title, names.effect, covariate)


def histogram(effects: Floats, weights: Floats, names: Names, ax: "Axes | None") -> "Figure":
    """Shows no one person, so that it can go into a shared report."""
    ax = style.axes(ax, 3.2)
    low, high = weighted_quantiles(effects, weights, [0.005, 0.995])
    ax.hist(
        effects,
        30,
        range=(low, high),
        weights=100 * weights / weights.sum(),
        color=BLUE,
        rwidth=0.9,
    )
    ax.axvline(0, **REFERENCE)
    return style.finish(
        ax, "Expected effects of the middle 99% of people", names.effect, "People (%)"
    )
