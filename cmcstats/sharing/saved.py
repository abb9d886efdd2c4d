"""What a model's file holds."""

from dataclasses import dataclass

from cmcstats.model.view import ModelView

# The name of the one scale of an outcome that is not censored.
ONLY_SCALE = "outcome"


@dataclass(frozen=True)
class Numbers:
    """A numeric input in the study: its rounded range, mean and standard deviation.

    One that `is_scale` has a few whole numbers, such as a grade, and nothing between them.
    """

    low: float
    high: float
    mean: float
    sd: float
    is_scale: bool


@dataclass(frozen=True)
class Levels:
    """An input with levels, and each one's rounded share. Some may be too rare to name."""

    shares: dict[str, float]
    has_unnamed: bool


@dataclass(frozen=True)
class Gap:
    """How far a stand-in's predictions lie from the estimator's, as root mean squares.

    That in the `effect` is over its standard error. That in the arms' `means` is over the
    standard deviation of the outcomes about them.
    """

    effect: float
    means: float


@dataclass(frozen=True)
class Card:
    """The study behind a model. `by_arm` has a table of text for each scale, under its header.

    `validations` and `updates` have a sentence for each time that the model met other people.
    `cohorts` has a fingerprint of the study, and of each cohort that updated the model.
    """

    n_people: int
    facts: dict[str, str]
    inputs: dict[str, Numbers | Levels]
    by_arm: dict[str, list[list[str]]]
    gap: Gap | None
    validations: list[str]
    updates: list[str]
    cohorts: list[str]
    versions: dict[str, str]


@dataclass(frozen=True)
class SavedModel:
    """The model on each of its scales, of which one `scale` is in use."""

    views: dict[str, ModelView]
    scale: str
    card: Card

    @property
    def view(self) -> ModelView:
        return self.views[self.scale]
