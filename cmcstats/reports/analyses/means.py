"""The adjusted mean or risk under each arm."""

from collections.abc import Sequence

import pandas as pd

from cmcstats.data.study import CONTROL, TREATED
from cmcstats.fitting.fit import Fit


def arm_means(pairs: Sequence[Fit], alpha: float) -> pd.DataFrame:
    """A row for each arm, the control first. `pairs` has each other arm against the control."""
    arms = [(pairs[0], CONTROL), *((pair, TREATED) for pair in pairs)]
    rows = []
    for pair, arm in arms:
        everyone = pair.averages["ATE"]
        rows.append([*everyone.mean_rows(alpha)[arm], everyone.means[arm].std_err])
    return pd.DataFrame(rows, columns=["estimate", "ci_lower", "ci_upper", "std_err"])
