"""One class for each kind of outcome. Nothing else but the learners asks which kind it is."""

from cmcstats.inputs.responses import Response
from cmcstats.outcomes.binary import Binary
from cmcstats.outcomes.continuous import Continuous
from cmcstats.outcomes.outcome import Outcome


def kind_of(outcome: Response, treatment: Response) -> Outcome:
    arm_names = tuple(f"{treatment.name} = {level}" for level in treatment.levels[:2])
    if outcome.levels:
        return Binary(f"{outcome.name} = {outcome.levels[1]}", arm_names)
    return Continuous(outcome.name, arm_names)
