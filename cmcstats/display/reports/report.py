"""What every analysis returns."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pandas as pd

from cmcstats.display.tables import Summary, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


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
