"""Units within strata. Surveys number them afresh in each, which looks like clusters that cross."""

import numpy as np
import pandas as pd
import scipy

from cmcstats.arrays import Floats, Ints, centre_within
from cmcstats.data.study import Study
from cmcstats.errors import CMCError

# Fewer codes can only be a numbering. Arms may follow a short one too, as in matched pairs.
_LEAST_CODES = 4
_LEAST_CODES_FOR_ARMS = 6
_FALSE_ALARM = 1e-3


def nested(groups: pd.Series, strata: pd.Series) -> pd.Series:
    """A code for each unit of each stratum."""
    return groups * (strata.max() + 1) + strata


def refuse_crossed_clusters(study: Study, groups: Ints, strata: Ints, titles: dict) -> None:
    """Refuse groups whose parts in different strata are alike, as the parts of one clinic are.

    Units that only share a number are no more alike than any others.
    """
    n_codes = len(np.unique(groups))
    if n_codes < _LEAST_CODES:
        return
    seen = study.observed
    ones = np.ones(len(seen))
    residuals = np.full(len(study), np.nan)
    residuals[study.seen] = centre_within(scipy.stats.rankdata(seen.y), seen.arm, ones)
    is_control = study.assigned[0]
    traits = {"outcomes": residuals, "effects": residuals * (is_control - is_control.mean())}
    if n_codes >= _LEAST_CODES_FOR_ARMS:
        traits = {"arms": 1.0 * is_control} | traits
    for trait, values in traits.items():
        if _likeness_pvalue(values, groups, strata) < _FALSE_ALARM / len(traits):
            raise CMCError(
                f"The same values of {titles['groups']!r} occur in several strata of "
                f"{titles['strata']!r}, and with like {trait}. So they seem to be clusters that "
                "cross the strata, and to split them would make the intervals too narrow. Drop "
                "strata=, and make that column a covariate. If they are different units that only "
                "share a number, give each its own, as with df.groupby([strata, groups]).ngroup()."
            )


def _likeness_pvalue(values: Floats, groups: Ints, strata: Ints) -> float:
    """The p-value for the group's code, in a two-way ANOVA of the units' ranked means."""
    means = pd.Series(values).groupby([groups, strata]).mean().dropna()
    n_codes, n_strata = (means.index.get_level_values(level).nunique() for level in (0, 1))
    residual_df = len(means) - n_codes - n_strata + 1
    if residual_df < 1 or n_codes < 2:
        return 1.0
    ranks = means.round(9).rank()
    ranks -= ranks.groupby(level=1).transform("mean")
    by_code = ranks.groupby(level=0).transform("mean")
    between = (by_code**2).sum() / (n_codes - 1)
    within = ((ranks - by_code) ** 2).sum() / residual_df
    return float(scipy.stats.f.sf(between / (within + 1e-9), n_codes - 1, residual_df))
