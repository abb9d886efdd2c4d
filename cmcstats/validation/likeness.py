"""Whether new people are so unlike a model's own that their data are probably coded otherwise."""

import numpy as np
import pandas as pd

from cmcstats.arrays import Ints, subsample, weighted_mean, weighted_sd
from cmcstats.errors import CMCError, listing
from cmcstats.fitting.fit import Analysis
from cmcstats.heads.system import Forecast
from cmcstats.sharing.saved import Levels, Numbers
from cmcstats.sizes import FINE_SAMPLE

# Shares of people with an input beyond the study's range.
_MANY_BEYOND = 0.1
_NEARLY_ALL_BEYOND = 0.9
# A ratio of risks; or a gap between means, in the new outcomes' standard deviations.
_FAR_OFF = 3


def inputs_caution(inputs: dict[str, Numbers | Levels], covariates: pd.DataFrame) -> str:
    """A sentence on inputs that often lie beyond the study's range. If nearly always, an error."""
    shares = {
        name: 1 - covariates[name].dropna().between(own.low, own.high).mean()
        for name, own in inputs.items()
        if isinstance(own, Numbers)
    }
    if names := [name for name, share in shares.items() if share > _NEARLY_ALL_BEYOND]:
        raise CMCError(
            f"In nearly all the new people, {listing(names)} lies beyond the range of the model's "
            "study. Check the units against the model's summary()."
        )
    if names := [name for name, share in shares.items() if share > _MANY_BEYOND]:
        return (
            f"In over a tenth of these people, {listing(names)} lies beyond the range of the "
            "model's study, and is held at its edge."
        )
    return ""


def sample_of(fit: Analysis) -> Ints:
    return subsample(np.arange(len(fit.study)), FINE_SAMPLE)


def outcomes_caution(fit: Analysis, of_sample: Forecast) -> str:
    """A sentence, if the outcomes are far from those that are forecast for `sample_of` them."""
    study = fit.study
    expected = weighted_mean(of_sample.means.mean(axis=1), study.weights[sample_of(fit)])
    observed = weighted_mean(fit.scores.balanced.mean(axis=1), study.weights)
    if fit.outcome.has_intervals:
        spread = weighted_sd(study.observed.y, study.observed.weights)
        is_far = abs(observed - expected) > _FAR_OFF * spread
    else:
        is_far = not expected / _FAR_OFF < observed < expected * _FAR_OFF
    if not is_far:
        return ""
    return (
        "The outcomes are far from all that the model expects. Check that they, and any times, "
        "have its units and coding."
    )
