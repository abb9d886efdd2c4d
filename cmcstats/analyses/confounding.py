"""E-values for unmeasured confounding (VanderWeele and Ding, 2017)."""

import numpy as np
import pandas as pd

from cmcstats.analyses.averages import Contrast
from cmcstats.arrays import weighted_sd
from cmcstats.inputs.study import Study

# Their approximate log risk ratio for a difference of one standard deviation.
_LOG_RATIO_PER_SD = 0.91


def e_values(study: Study, average: Contrast, alpha: float) -> pd.Series:
    """For the estimate, and for the end of its interval that is nearer to no effect."""
    estimate, factor = average.log_ratio, 1.0
    if not study.binary:
        estimate = average.difference
        factor = _LOG_RATIO_PER_SD / weighted_sd(study.y, study.row_weights)
    nearer = np.clip(0, *estimate.interval(alpha))
    ratios = np.exp(factor * np.abs([estimate.value, nearer]))
    values = ratios + np.sqrt(ratios * (ratios - 1))
    return pd.Series(values, index=["estimate", "ci_limit"], name="e_value")
