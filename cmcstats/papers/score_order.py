"""The stochastic-order condition under which a conformal meta-learner covers true effects."""

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, weighted_quantiles
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, Axes, Figure
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import level, number
from cmcstats.papers.intervals import excess

_LEVELS = np.arange(1, 100) / 100
_PRINTED_LEVELS = [0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99]


class ScoreOrderReport(Report):
    """Quantiles of both kinds of score. Coverage holds where the pseudo-outcome's is larger."""

    def __init__(self, kind: str, band: Floats, pseudo: Floats, truth: Floats, weights: Floats):
        self._kind = kind
        frame = pd.DataFrame({"level": _LEVELS})
        for name, values in (("pseudo_score", pseudo), ("true_score", truth)):
            frame[name] = weighted_quantiles(excess(band, values, values), weights, _LEVELS)
        frame["holds"] = frame["pseudo_score"] >= frame["true_score"]
        self.frame = frame
        scale = frame["true_score"].abs().max()
        printed = frame[frame["level"].isin(_PRINTED_LEVELS)]
        rows = [
            (level(1 - at), number(ours, scale), number(true, scale), "yes" if holds else "no")
            for at, ours, true, holds in printed.itertuples(index=False)
        ]
        verdict = "The order holds at every level from 1% to 99%."
        if len(failing := frame["level"][~frame["holds"]]):
            verdict = f"The highest level at which the order fails is {level(1 - failing.max())}."
        header = ["level", "pseudo-outcome", "true effect", "holds"]
        note = "Intervals cover true effects at levels where the pseudo-outcome's score is larger."
        title = f"Stochastic order of the {kind}-learner's conformity scores"
        super().__init__(title, [Table("Quantiles of the scores", header, rows)], [verdict, note])

    def plot(self, ax: Axes | None = None) -> Figure:
        ax = figures.axes(ax)
        frame = self.frame
        ax.plot(frame["true_score"], frame["level"], color=INK, linestyle="--", label="True effect")
        ax.plot(frame["pseudo_score"], frame["level"], color=BLUE, label="Pseudo-outcome")
        title = f"Scores of the {self._kind}-learner"
        return figures.finish(ax, title, "Conformity score", "Cumulative share")
