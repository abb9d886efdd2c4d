"""The stochastic-order condition under which a conformal meta-learner covers true effects."""

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, weighted_quantiles
from cmcstats.methods.intervals import excess

_LEVELS = np.arange(1, 100) / 100


def score_order(band: Floats, pseudo: Floats, truth: Floats, weights: Floats) -> pd.DataFrame:
    """Quantiles of both kinds of score. Coverage holds where the pseudo score is larger."""
    frame = pd.DataFrame({"level": _LEVELS})
    for name, values in (("pseudo_score", pseudo), ("true_score", truth)):
        frame[name] = weighted_quantiles(excess(band, values, values), weights, _LEVELS)
    return frame.assign(holds=frame["pseudo_score"] >= frame["true_score"])
