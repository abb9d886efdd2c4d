"""What the models forecast for some people, and the systems that make it distributions."""

from bisect import bisect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, TypeVar

import numpy as np

from cmcstats.arrays import Ends, Floats, Ints, Mask, in_any
from cmcstats.data.study import ARMS, FIRST_PAIR, TREATED, Pair, Study, difference
from cmcstats.distributions.basic import Distribution
from cmcstats.learners.folds import Folds
from cmcstats.learners.workers import Workers

Table = TypeVar("Table")
# Each person's outcome and arm.
Observed = tuple[Floats, Ints]

# What rests on rho changes slowly, and fastest near 1.
RHO_NODES = (*(tenths / 10 for tenths in range(-10, 11)), -0.75, -0.25, 0.25, 0.75, 0.95, 0.99)


def in_terms_of_unseen(seen: Observed, which: str) -> tuple[Floats, Floats]:
    """The sign and the shift that make the effect, or an arm's outcome, from the unseen outcome."""
    y, arm = seen
    if which == "effect":
        sign = np.where(arm == TREATED, -1.0, 1.0)
        return sign, -sign * y
    is_seen = arm == ARMS.index(which)
    return 1.0 * ~is_seen, y * is_seen


@dataclass(frozen=True)
class Forecast:
    """All but the `indices`, from which a distribution on a grid is made, are by arm.

    `effects` are against one arm, whose column is 0. `unsupported` is None where unknown.
    `variances` are those of each arm's variation against the control, on the head's scale.
    """

    means: Floats
    spreads: Floats
    effects: Floats
    propensity: Floats
    unsupported: Mask | None
    indices: Any = None
    variances: Floats | None = None

    def __len__(self) -> int:
        return len(self.means)

    @property
    def effect(self) -> Floats:
        return difference(self.effects)

    @property
    def low_overlap(self) -> Mask | None:
        return None if self.unsupported is None else in_any(self.unsupported)

    def between(self, pair: Pair) -> "Forecast":
        """The columns of two arms."""
        if (pair, self.means.shape[1]) == (FIRST_PAIR, len(pair)):
            return self
        by_arm = {name: part for name, part in vars(self).items() if name != "indices"}
        two = {name: part[:, pair] for name, part in by_arm.items() if part is not None}
        return replace(self, **two)

    def take(self, rows: Mask | Ints | slice) -> "Forecast":
        parts: list[Any] = [None if v is None else v[rows] for v in vars(self).values()]
        return Forecast(*parts)

    @classmethod
    def join(cls, parts: Sequence["Forecast"]) -> "Forecast":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        joined: list[Any] = [None if c[0] is None else np.concatenate(c) for c in columns]
        return cls(*joined)

    def effect_spread(self, correlation: float) -> Floats:
        control, treated = self.spreads.T
        return np.sqrt((treated - control) ** 2 + 2 * (1 - correlation) * treated * control)


@dataclass(frozen=True)
class HeldOut:
    """The people of a fit, each forecast by models that did not see them.

    `chances` are those of being in each arm with an outcome. `folds` are the first repeat's.
    """

    study: Study
    folds: Folds
    forecast: Forecast
    chances: Floats

    def between(self, pair: Pair) -> "HeldOut":
        if (study := self.study.between(pair)) is self.study:
            return self
        return HeldOut(study, self.folds, self.forecast.between(pair), self.chances[:, pair])

    @property
    def balancing_weights(self) -> Floats:
        return self.study.balancing_weights(self.chances)


class Head(Protocol):
    """The few coefficients between people's indices and their outcome under each arm."""

    def forecast(self, indices: Floats, propensity: Floats, unsupported: Mask | None) -> Forecast:
        """The `propensity` and the `unsupported` flags are only passed on."""


class ArmSystem(Protocol):
    """The distributions of the outcome under each arm."""

    @property
    def is_tied(self) -> bool:
        """Whether an effect of exactly 0 has a probability of its own."""

    @property
    def n_scores(self) -> Sequence[float]:
        """For each arm, the number of scores that limits the tails."""

    def outcome(self, forecast: Forecast, arm: int) -> Distribution: ...

    def held_out_outcome(self, people: HeldOut, arm: int) -> tuple[Mask, Distribution]:
        """Some of an arm's people, with distributions that their own fold had no part in."""


class System(Protocol):
    """`rho` is the correlation between a person's two potential outcomes."""

    @property
    def arms(self) -> ArmSystem: ...

    @property
    def marginal_arms(self) -> ArmSystem:
        """As seen from the covariates that predict the effect."""

    @property
    def noise_share(self) -> float:
        """The factor on `rho` that gives the correlation between the arms' errors."""

    def effect(self, forecast: Forecast, rho: float) -> Distribution: ...

    def inactive(self, forecast: Forecast, rho: float) -> Distribution:
        """The effect if the treated arm were just like the control."""

    def given(self, forecast: Forecast, seen: Observed, which: str, rho: float) -> Distribution:
        """Condition on each person's own arm and outcome, so that only the other is in doubt."""

    def slopes(self, forecast: Forecast) -> Floats:
        """People x arms: how far each mean moves for a unit on the effect step's scale."""

    def bounds(self, forecast: Forecast, threshold: Floats, margins: Floats) -> Ends:
        """On P(effect > threshold) under any dependence, for expected effects within `margins`."""

    def without_people(self, *, for_effect: bool = True) -> "System":
        """A copy with nobody's row. It gives the same effects, if it is `for_effect`."""


class ByRho(Generic[Table]):
    """A table for any rho: those at some `nodes`, and between two of them a mixture.

    The fit's people `compute` a node's table when it is first needed, since few ever are.
    """

    def __init__(self, nodes: Iterable[float], compute: Callable[[float], Table] | None) -> None:
        self._nodes = sorted(set(nodes))
        self._compute = compute
        self._tables = dict[float, Table]()

    def around(self, rho: float) -> list[tuple[float, Table]]:
        """The one or two nearest tables, each after its share."""
        if rho in self._nodes:
            return [(1.0, self._at_node(rho))]
        above = bisect(self._nodes, rho)
        low, high = self._nodes[above - 1 : above + 1]
        share = (rho - low) / (high - low)
        return [(1 - share, self._at_node(low)), (share, self._at_node(high))]

    def interpolated(self: "ByRho[float]", rho: float) -> float:
        return sum(share * value for share, value in self.around(rho))

    @classmethod
    def filled(cls, tables: dict[float, Table]) -> "ByRho[Table]":
        by_rho = cls(tables, None)
        by_rho._tables = tables
        return by_rho

    @property
    def tables(self) -> dict[float, Table]:
        return {node: self._at_node(node) for node in self._nodes}

    def fill(self, workers: Workers) -> None:
        """Compute every node's table now, side by side."""
        workers.local.map(self._at_node, [(node,) for node in self._nodes])

    def without_people(self, *, for_effect: bool) -> "ByRho[Table]":
        return ByRho.filled(self.tables if for_effect else {})

    def _at_node(self, node: float) -> Table:
        if node not in self._tables and self._compute is not None:
            self._tables[node] = self._compute(node)
        return self._tables[node]
