"""The adjusted mean or risk under each arm."""

import pandas as pd

from cmcstats.data.study import CONTROL, TREATED
from cmcstats.estimation.averages import average_effect
from cmcstats.nuisance.scores.doubly_robust import PooledScores


def arm_means(scores: PooledScores, alpha: float) -> pd.DataFrame:
    """A row for each arm, the control first."""
    contrasts = [average_effect(scores.between(pair)) for pair in scores.study.comparisons]
    means = [contrasts[0].means[CONTROL], *(each.means[TREATED] for each in contrasts)]
    rows = [[mean.value, *mean.interval(alpha), mean.std_err] for mean in means]
    return pd.DataFrame(rows, columns=["estimate", "ci_lower", "ci_upper", "std_err"])
