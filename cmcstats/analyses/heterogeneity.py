"""Is the predicted variation in effects real?"""

from dataclasses import dataclass, replace

import pandas as pd
from scipy import stats

from cmcstats.analyses.averages import Adjustment
from cmcstats.analyses.estimates import UNKNOWN, Estimate
from cmcstats.analyses.grouping import parts_within_folds
from cmcstats.analyses.projection import projection, regress_scores
from cmcstats.analyses.subgroups import subgroup_effects
from cmcstats.arrays import Floats, Ints, centre_within, weighted_mean
from cmcstats.learning.variation import CROSS_FIT_INFLATION, ConstantEffect


@dataclass(frozen=True)
class Heterogeneity:
    """`slope` is that of the learner's own effects, and `pvalue` tests a constant difference."""

    slope: Estimate
    pvalue: float
    fifths: pd.DataFrame
    projection: pd.DataFrame

    @property
    def slope_pvalue(self) -> float:
        """One-sided: only a positive slope is evidence of variation."""
        slope = self.slope
        return 1.0 if slope is UNKNOWN else float(stats.t.sf(slope.statistic, slope.freedom))


@dataclass(frozen=True)
class HeldOutEffects:
    """The effects that are `reported`, those `learned` before calibration, and people's folds."""

    reported: Floats
    learned: Floats
    folds: Ints


def heterogeneity(
    adjustment: Adjustment, effects: HeldOutEffects, names: list[str], alpha: float
) -> Heterogeneity:
    return Heterogeneity(
        calibration_slope(adjustment, effects.learned, effects.folds),
        constant_effect_pvalue(adjustment, effects),
        effect_by_fifths(adjustment, effects, alpha),
        projection(adjustment, names, alpha),
    )


def constant_effect_pvalue(adjustment: Adjustment, effects: HeldOutEffects) -> float:
    study = adjustment.study
    constant = ConstantEffect(study, adjustment.means, adjustment.propensity)
    x = study.x if study.modifiers is None else study.modifiers
    return constant.pvalue(effects.learned, effects.folds, x)


def effect_by_fifths(adjustment: Adjustment, effects: HeldOutEffects, alpha: float) -> pd.DataFrame:
    """People are ranked by the learned effects, which no outcome of their own has moved."""
    groups = list(enumerate(parts_within_folds(effects.learned, effects.folds, 5), start=1))
    frame = subgroup_effects(adjustment, groups, alpha).frame
    weights, predicted = adjustment.study.row_weights, effects.reported
    frame["predicted"] = [weighted_mean(predicted[rows], weights[rows]) for _, rows in groups]
    return frame[["group", "n", "predicted", "estimate", "std_err", "ci_lower", "ci_upper"]]


def calibration_slope(adjustment: Adjustment, predicted: Floats, folds: Ints) -> Estimate:
    centred = centre_within(predicted, folds, adjustment.study.row_weights)
    if centred.std() <= 1e-9 * adjustment.study.y.std():
        return UNKNOWN
    [slope] = regress_scores(adjustment, centred[:, None])
    return replace(slope, error=slope.error * CROSS_FIT_INFLATION)
