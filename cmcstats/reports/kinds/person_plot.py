"""Draw one person's effect on a number: bars for whole steps, or a density with its masses."""

from functools import partial
from typing import Any

import numpy as np
import scipy

from cmcstats.arrays import Floats
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, ORANGE, PALE, Axes
from cmcstats.display.wording import level, number
from cmcstats.distributions.basic import Distribution, interval, signs

_LEVELS = (np.arange(1000) + 0.5) / 1000
# Values are drawn as bars if there are no more than this. Otherwise only large masses stand apart.
_MOST_BARS = 120
_LEAST_MASS = 0.02
_HATCHED: dict[str, Any] = {"facecolor": "none", "edgecolor": BLUE, "hatch": "///", "linewidth": 0}


def draw_effect(ax: Axes, person: Distribution, alpha: float, step: float) -> str:
    """Draw one person's distribution, and return the label of the y-axis."""
    [mean] = person.mean()
    [above] = signs(person)[1]
    draws = person.invert(_LEVELS[None])[0]
    spread = max(np.ptp(np.quantile(draws, [0.1, 0.9])), draws.std() / 10, 1e-9 * abs(mean), 1e-300)
    lower, upper, unbounded = figures.within_view(*interval(person, alpha), draws)
    span = unbounded or f": {number(lower[0], spread)} to {number(upper[0], spread)}"
    labels = f"{level(alpha)} prediction interval{span}", f"P(effect > 0) = {above:.2f}"
    values, counts = np.unique(draws, return_counts=True)
    ax.axvline(mean, color=INK, linestyle=":", label=f"Expected effect: {number(mean, spread)}")
    if len(values) <= _MOST_BARS and (step or counts[counts > 1].sum() > 0.95 * len(draws)):
        width = 0.8 * (step or (np.diff(values).min() if len(values) > 1 else 1))
        chances = _masses(person, values)
        inside = (lower <= values) & (values <= upper)
        ax.bar(values, chances, width, color="#E4E4E4")
        ax.bar(values[inside], chances[inside], width, color=PALE, label=labels[0])
        ax.bar(values, chances * (values > 0), width, label=labels[1], **_HATCHED)
        return "Probability"
    # Whole steps that are too many for bars are smoothed, unless one stands out from the next.
    beside = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
    masses = values[(counts > 1) & (counts > 2 * beside)]
    masses = masses[_masses(person, masses) >= _LEAST_MASS]
    rest = draws[~np.isin(draws, masses)]
    _draw_density(ax, rest, (lower[0], upper[0]), labels, spread)
    if len(masses):
        _draw_masses(ax, masses, _masses(person, masses), spread)
    return "Density of the rest (smoothed)" if len(masses) else "Density (smoothed)"


def _masses(person: Distribution, values: Floats) -> Floats:
    """The probability of exactly each of the `values`."""
    return np.ravel([person.ecdf(v) - person.ecdf(v, inclusive=False) for v in values[:, None]])


def _draw_density(
    ax: Axes, draws: Floats, ends: tuple[float, float], labels: tuple[str, str], scale: float
) -> None:
    spread = np.ptp(np.quantile(draws, [0.1, 0.9])) or scale
    # Show the interval, and all but the outer 0.4% of each tail.
    start, stop = np.quantile(draws, [0.004, 0.996])
    start = min(start, ends[0]) - spread / 5
    stop = max(stop, ends[1]) + spread / 5
    grid = np.union1d(np.linspace(start, stop, 400), [*ends, np.clip(0, start, stop)])
    # A fourteenth of the middle 80% is about 0.2 standard deviations.
    density = scipy.stats.norm.pdf(grid[:, None], draws, spread / 14).sum(axis=1) / len(_LEVELS)
    inside = (ends[0] <= grid) & (grid <= ends[1])
    ax.fill_between(grid, density, where=inside, label=labels[0], color=PALE, linewidth=0)
    ax.fill_between(grid, density, where=grid >= 0, label=labels[1], **_HATCHED)
    ax.plot(grid, density, color=INK, linewidth=1.2)
    ax.set_ylim(bottom=0)


def _draw_masses(ax: Axes, values: Floats, chances: Floats, scale: float) -> None:
    """Draw point masses as spikes, on an axis of their own."""
    top = ax.get_ylim()[1]
    named = ", ".join(
        f"{c:.2f} at {number(v, scale)}" for v, c in zip(values, chances, strict=True)
    )
    label = f"Point mass: {named}" if len(values) < 3 else "Point masses"
    ax.vlines(values, 0, top * chances, ORANGE, linewidth=2.5, zorder=4)
    ax.plot(values, top * chances, "o", color=ORANGE, label=label, zorder=4, clip_on=False)
    ax.set_ylim(0, top)
    right = ax.secondary_yaxis(
        "right", functions=(lambda y: np.divide(y, top), partial(np.multiply, top))
    )
    right.set_ylabel("Probability of a point mass")
