"""Properties that any scores and any distribution must have."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmcstats.data.support import Support
from cmcstats.distributions.basic import Conditional, Discrete, Shifted
from cmcstats.distributions.derived import Moved, Rounded
from cmcstats.distributions.on_grid import GridEffect, OnGrid
from cmcstats.distributions.scores import Scores
from cmcstats.regressions.grid import Grid

# Whole numbers bring ties.
VALUES = st.lists(st.integers(-9, 9) | st.floats(-100, 100, width=16), min_size=2, max_size=60)
LEVELS = st.floats(0.01, 0.99)


@st.composite
def scores(draw):
    values = np.array(draw(VALUES), dtype=float)
    weights = draw(st.lists(st.integers(1, 9), min_size=len(values), max_size=len(values)))
    return Scores.of(values, np.array(weights, dtype=float))


@st.composite
def on_one_grid(draw):
    """Two distributions of one person."""
    y, rng = (
        np.array([0, 1, *draw(VALUES)], dtype=float),
        np.random.default_rng(draw(st.integers(0, 99))),
    )
    grid = Grid.of(y, Support.inferred(y, None))
    edges = np.pad(rng.dirichlet(np.ones(len(grid)), 2).cumsum(axis=1), ((0, 0), (1, 0)))
    return [OnGrid(grid, lambda _, row=row: row[None] / row[-1], 1) for row in edges]


@st.composite
def distributions(draw):
    centre, scale = (np.array([draw(st.floats(low, 9, width=16))]) for low in (-9, 0.125))
    shapes, chances = [draw(scores())], np.array([draw(st.tuples(*[st.integers(1, 9)] * 3))])
    rank, correlation = np.array([draw(st.floats(-2, 2))]), draw(st.floats(-0.9, 0.9))
    control, treated = draw(on_one_grid())
    kinds = [
        Shifted(centre, scale, shapes),
        Conditional(centre, scale, shapes, rank=rank, correlation=correlation),
        Rounded(Shifted(centre, scale, shapes), Support(-4, 30, draw(st.sampled_from([0, 0.5])))),
        control,
        Moved(control, np.array([draw(st.sampled_from([-1.0, 0, 1]))]), centre),
        GridEffect(control, treated, correlation, treated.mean() - control.mean()),
        Discrete(np.array([-1.0, 0, 1]), chances / chances.sum()),
    ]
    return draw(st.sampled_from(kinds))


@given(VALUES, LEVELS)
def test_each_left_out_score_is_covered_often_enough(values, level):
    values, own = np.array(values, dtype=float), np.ones(1)
    others = [Scores.of(np.delete(values, place)) for place in range(len(values))]
    assert np.mean(values <= np.ravel([s.upper(level, own) for s in others])) >= level - 1e-9
    assert np.mean(values < np.ravel([s.lower(level, own) for s in others])) <= level + 1e-9


@given(scores(), st.floats(-200, 200))
def test_p_values_are_never_0_or_1_and_mirror(table, value):
    assert 0 < table.ecdf(value) < 1
    assert table.ecdf(value) + table.mirrored().ecdf(-value) == pytest.approx(1)


@given(distributions(), LEVELS, LEVELS)
def test_quantiles_and_draws_rise_with_the_level(distribution, first, second):
    low, high = sorted([first, second])
    assert distribution.quantile(low) <= distribution.quantile(high)
    draws = distribution.invert(np.array([[low, high]]))[0]
    assert -np.inf < draws[0] <= draws[1] < np.inf


@given(distributions(), st.floats(-50, 50), st.floats(0.01, 50))
def test_the_distribution_function_rises_from_0_to_1(distribution, value, step):
    at = [np.array([point]) for point in (-np.inf, value, value + step, np.inf)]
    below = distribution.ecdf(at[1], inclusive=False)
    first, *between, last = (distribution.ecdf(point) for point in at)
    assert first == 0 <= below <= between[0] <= between[1] <= 1 == last


@given(distributions(), st.floats(0.5, 0.99))
def test_an_upper_quantile_has_its_share_under_it(distribution, level):
    draws = distribution.invert((np.arange(500)[None] + 0.5) / 500)
    assert np.mean(draws <= distribution.quantile(level)) >= level - 1 / 500
