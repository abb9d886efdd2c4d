"""Each arm's weighted conformal predictive system, with the split's finite-sample guarantee."""

from dataclasses import dataclass

from cmcstats.arrays import Mask
from cmcstats.distributions.basic import Distribution, Shifted
from cmcstats.distributions.derived import Rounded
from cmcstats.distributions.scores import Scores
from cmcstats.heads.location_scale.arm_tables import ArmTables
from cmcstats.heads.system import Forecast, HeldOut


@dataclass(frozen=True)
class SplitTables(ArmTables):
    """The scores are not centred, and each new person adds their own weight to them."""

    are_centred = False

    def outcome(self, forecast: Forecast, arm: int) -> Distribution:
        own_weight = 1 / forecast.propensity[:, arm] / self.followed[arm]
        mean = self.means(forecast)[:, arm]
        spread = forecast.spreads[:, arm]
        return Rounded(Shifted(mean, spread, [self.scores[arm]], None, own_weight), self.support)

    def held_out_outcome(self, people: HeldOut, arm: int) -> tuple[Mask, Distribution]:
        rows = people.study.arms[arm] & people.folds.calibrating
        return rows, self.outcome(people.forecast.take(rows), arm)

    @staticmethod
    def smooth(scores: Scores) -> Scores:
        """The guarantee is for the scores themselves."""
        return scores
