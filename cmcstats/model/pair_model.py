"""What a fitted model knows of two arms, beyond each person's forecast."""

from dataclasses import dataclass

from cmcstats.effects.variation import Variation
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.system import System
from cmcstats.model.uncertainty import Uncertainty


@dataclass(frozen=True)
class PairModel:
    """The `system` makes forecasts distributions. The rest say how sure an expected effect is.

    `average` is the ATE. `outcome_sd` sets the decimals with which outcomes are printed.
    """

    system: System
    average: Estimate
    uncertainty: Uncertainty
    variation: Variation
    outcome_sd: float
