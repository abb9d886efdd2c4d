"""One look for every figure, set on its own axes and never globally."""

import base64
import io
import textwrap
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from cmcstats.arrays import Floats
from cmcstats.display.wording import plot_label

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
else:  # matplotlib is slow to import, so wait for the first plot.
    Axes = Figure = Any

# From Okabe and Ito's palette. They differ in lightness, and markers differ too, for greyscale.
BLUE = "#0072B2"
ORANGE = "#E69F00"
PALE = "#BBDDF2"
INK = "#222222"
GREY = "#777777"
SERIES: dict[str, dict[str, Any]] = {
    "control": {"color": ORANGE, "marker": "s"},
    "treated": {"color": BLUE, "marker": "o"},
    "effect": {"color": INK, "marker": "^"},
    "pseudo-outcome": {"color": GREY, "marker": "D"},
}
_ARM_COLOURS = [ORANGE, BLUE, "#009E73", "#CC79A7", "#D55E00", "#56B4E9", INK]
_ARM_LINES = ["--", "-", "-.", ":"]
# The roundest first.
_RATIO_TICKS = [
    0.01,
    100,
    0.1,
    10,
    0.5,
    2,
    0.2,
    5,
    0.25,
    4,
    1.5,
    0.7,
    0.8,
    1.2,
    0.9,
    1.1,
    0.95,
    1.05,
]
_RATIO_TICKS += [0.98, 1.02, 0.99, 1.01]
REFERENCE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": "--", "zorder": 1}


def new_figure(width: float, height: float) -> Figure:
    import matplotlib.pyplot as plt

    figure = plt.figure(figsize=(width, height), layout="constrained")
    # A notebook shows a cell's value, and then every figure that pyplot holds. So let go of the
    # figure as it is shown, and no sooner, since plt.savefig needs it.
    if "inline" in plt.get_backend():
        vars(figure)["_repr_mimebundle_"] = partial(_close, figure)
    return figure


def _close(figure: Figure, **_: Any) -> None:
    import matplotlib.pyplot as plt

    plt.close(figure)


def axes(ax: Axes | None, height: float = 4.0, width: float = 6.4) -> Axes:
    return new_figure(width, height).add_subplot() if ax is None else ax


def panels(ax: Axes | None, n_rows: int, n_columns: int, size: tuple[float, float]) -> list[Axes]:
    """A grid of axes, by row: on a new figure of that `size` in inches, or within `ax`."""
    if ax is None:
        return list(new_figure(*size).subplots(n_rows, n_columns, squeeze=False).flat)
    ax.set_axis_off()
    corners = product(reversed(range(n_rows)), range(n_columns))
    return [
        ax.inset_axes(((x + 0.2) / n_columns, (y + 0.25) / n_rows, 0.75 / n_columns, 0.65 / n_rows))
        for y, x in corners
    ]


def in_hundredths(axis: Any) -> None:
    """Label an axis of shares in percentages or points."""
    from matplotlib.ticker import MaxNLocator

    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda value, _: f"{100 * value:z.6g}".replace("-", "\u2212"))


def as_ratios(ax: Axes, name: str, low: float, high: float) -> None:
    """Make the axis "x" or "y" logarithmic, over a range that holds 1, with round labels."""
    from matplotlib.ticker import NullLocator

    ax.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    width = np.log(high / low)
    ticks = [1.0]
    for tick in _RATIO_TICKS:
        if low <= tick <= high and np.abs(np.log(np.divide(tick, ticks))).min() > width / 4.5:
            ticks.append(tick)
    axis = getattr(ax, f"{name}axis")
    axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axis.set_minor_locator(NullLocator())


def row_axes(ax: Axes | None, names: Sequence[Any], marks_per_row: int = 1) -> Axes:
    """Axes with a row for each name, from the top down, and room for the names."""
    labels = [wrapped(str(name), 40) for name in names]
    lines = [line for label in labels for line in label.split("\n")]
    depth = max([marks_per_row, *(label.count("\n") + 1 for label in labels)])
    height = max(2.8, 1.7 + (0.1 + 0.16 * depth) * len(labels))
    ax = axes(ax, height, 5.6 + 0.08 * max(map(len, ["", *lines])))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax


def finish(ax: Axes, title: str, x: str, y: str, *, columns: int = 2, width: int = 48) -> Figure:
    """Name the axes, and put the legend under them, where it can hide nothing.

    The title wraps at that `width`, in characters.
    """
    from matplotlib.ticker import AutoLocator
    from matplotlib.transforms import offset_copy

    ax.set_title(wrapped(title, width), loc="left", fontsize="medium", fontweight="bold")
    ax.set_xlabel(wrapped(x, width + 6))
    ax.set_ylabel(wrapped(y, min(width, 36)))
    ax.spines[["top", "right"]].set_visible(False)
    if isinstance(ax.xaxis.get_major_locator(), AutoLocator):
        ax.locator_params(axis="x", nbins=6)
    figure = ax.get_figure(root=True)
    assert figure is not None
    if ax.get_legend_handles_labels()[0]:
        below = offset_copy(
            ax.transAxes, figure, y=-22 - 12 * (1 + ax.get_xlabel().count("\n")), units="points"
        )
        ax.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=below,
            frameon=False,
            fontsize="small",
            ncols=columns,
        )
    _find_glyphs(figure)
    return figure


def _find_glyphs(figure: Figure) -> None:
    """Give any text in another script an installed font that has it."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        if not text.get_text().isascii():
            families = dict.fromkeys([*text.get_fontfamily(), *map(_font_with, text.get_text())])
            text.set_fontfamily([family for family in families if family])


@cache
def _font_with(character: str) -> str | None:
    from matplotlib.font_manager import FontProperties, findfont, fontManager, get_font

    fonts: list[tuple[str | None, str]] = [(None, findfont(FontProperties()))]
    # That one draws a box for every character.
    fonts += sorted((f.name, f.fname) for f in fontManager.ttflist if "Last Resort" not in f.name)
    return next(
        (name for name, path in fonts if get_font(path).get_char_index(ord(character))), None
    )


def series(target: Any, label: str) -> dict[str, Any]:
    """The look and the legend entry of an arm, or of another target."""
    return SERIES[target] | {"label": wrapped(label, 28)}


def arm_line(arm: int) -> dict[str, Any]:
    return {
        "color": _ARM_COLOURS[arm % len(_ARM_COLOURS)],
        "linestyle": _ARM_LINES[arm % len(_ARM_LINES)],
    }


def arm_marks(arm: int) -> dict[str, Any]:
    return {"color": arm_line(arm)["color"], "marker": "soD^v"[arm % 5], "linestyle": ""}


def within_view(lower: Floats, upper: Floats, centre: Floats) -> tuple[Floats, Floats, str]:
    """The ends with infinite ones moved beyond everything finite, and a suffix that says so."""
    every = np.r_[lower, upper, centre]
    finite = every[np.isfinite(every)]
    if len(finite) == len(every):
        return lower, upper, ""
    margin = np.ptp(finite) or np.abs(finite).max() or 1
    limits = finite.min() - margin, finite.max() + margin
    return lower.clip(*limits), upper.clip(*limits), " (unbounded)"


def error_bars(frame: Any, centre: str) -> Floats:
    """The distances from the `centre` column to `ci_lower` and `ci_upper`: (2, rows)."""
    return np.abs(frame[["ci_lower", "ci_upper"]].to_numpy(float).T - frame[centre].to_numpy(float))


def wrapped(text: str, width: int) -> str:
    """A label on a few lines. What would take more is cut short."""
    return textwrap.fill(
        plot_label(text),
        width,
        break_long_words=False,
        break_on_hyphens=False,
        max_lines=3,
        placeholder=" ...",
    )


def as_png(draw: Callable[..., Figure], *, has_title: bool = True) -> bytes:
    """The figure as a PNG, with no notebook showing it. One with a caption needs no title."""
    import matplotlib.pyplot as plt

    with plt.ioff():
        figure = draw(ax=None)
        buffer = io.BytesIO()
    if not has_title and len(figure.axes) == 1:
        figure.axes[0].set_title("", loc="left")
    figure.savefig(buffer, format="png", dpi=200)
    plt.close(figure)
    return buffer.getvalue()


def as_data_url(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()
