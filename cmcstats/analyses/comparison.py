"""Score one fit's predictions, for setting beside others."""

from collections.abc import Sequence

import numpy as np

from cmcstats.analyses.coverage import Check, Sampling
from cmcstats.arrays import Floats, weighted_mean

_CRPS_LEVELS = (np.arange(200) + 0.5) / 200


def score_checks(checks: Sequence[Check], alpha: float, sampling: Sampling) -> dict[str, float]:
    """Coverage, width, error and CRPS over all the people of the checks."""
    if not any(sampling.usable(check).any() for check in checks):
        return dict.fromkeys(["coverage", "ci_lower", "ci_upper", "width", "rmse", "crps"], np.nan)
    usable = np.concatenate([sampling.usable(check) for check in checks])
    rows = np.concatenate([check.rows for check in checks])[usable]
    inside, width, squares, crps = np.hstack([_losses(c, alpha) for c in checks])[:, usable]
    coverage, lower, upper = sampling.mean(inside, rows, binary=True)
    weights = sampling.weights[rows]
    return {
        "coverage": coverage,
        "ci_lower": lower,
        "ci_upper": upper,
        "width": weighted_mean(width, weights),
        "rmse": weighted_mean(squares, weights) ** 0.5,
        "crps": weighted_mean(crps, weights),
    }


def _losses(check: Check, alpha: float) -> Floats:
    lower, upper = check.interval(alpha)
    values, unknown = check.values, np.full(len(check.values), np.nan)
    squares = unknown if check.mean is None else (values - check.mean) ** 2
    crps = unknown
    if check.invert is not None:
        # The CRPS is twice the mean pinball loss over all levels.
        crps = np.zeros(len(values))
        for level in _CRPS_LEVELS:
            miss = values - check.invert(np.full(len(values), level))
            crps += 2 * miss * (level - (miss < 0)) / len(_CRPS_LEVELS)
    return np.array([(lower <= values) & (values <= upper), upper - lower, squares, crps])
