"""The ordered probit against statsmodels, and the choice among its forms."""

import numpy as np
import pytest
from statsmodels.miscmodels.ordinal_model import OrderedModel

from cmcstats.data.support import Support
from cmcstats.learners.workers import Workers
from cmcstats.regressions.cell_model import CellProblem, Difference
from cmcstats.regressions.grid import Grid
from cmcstats.regressions.ordinal import OrdinalProblem, Terms

RNG = np.random.default_rng(0)
X, NOISE, ARM = RNG.normal(size=(4000, 2)), RNG.normal(size=4000), RNG.integers(2, size=4000)


def fit(cells, log_scale):
    terms, flat = Terms(X, log_scale, np.zeros(4000, int)), np.zeros(2 + log_scale.shape[1])
    return OrdinalProblem(terms, cells, np.ones(4000), 1, cells.max() + 1, flat, flat).fit()


def test_it_matches_statsmodels():
    cells = np.digitize(X @ [1, -0.5] + NOISE, [-1, 0, 0.4, 2])
    theirs = OrderedModel(cells, X).fit(method="bfgs", disp=False)
    ours, deviance = fit(cells, X[:, :0])
    np.testing.assert_allclose(ours.location, theirs.params[:2], atol=0.003)
    thresholds = theirs.model.transform_threshold_params(theirs.params)[1:-1]
    np.testing.assert_allclose(ours.thresholds[0], thresholds, atol=0.005)
    assert deviance == pytest.approx(-2 * theirs.llf, abs=0.05)


def test_a_varying_scale_is_recovered():
    ours, _ = fit(np.digitize(X[:, 0] + NOISE * np.exp(0.4 * X[:, 1]), [-2, -1, 0, 1, 2]), X)
    np.testing.assert_allclose([*ours.location, *ours.log_scale], [1, 0, 0, 0.4], atol=0.06)


@pytest.mark.parametrize(
    ("treated", "difference"),
    [
        (X[:, 0] + NOISE, Difference.SHIFT),
        (X[:, 0] + NOISE + 0.3, Difference.SHIFT),
        (X[:, 0] + 1.4 * NOISE, Difference.SCALE),
        (np.where(np.abs(X[:, 0] + NOISE) < 0.8, 0, X[:, 0] + NOISE), Difference.SHAPE),
    ],
)
def test_the_arms_differ_only_as_they_truly_do(treated, difference):
    y = np.where(ARM, treated, X[:, 0] + NOISE).round().clip(-3, 3)
    grid, indices = Grid.of(y, Support.inferred(y, None)), np.outer(X[:, 0], [1, 0, 0, 0])
    choice = CellProblem(indices, ARM, grid.cells(y), np.ones(4000)).choose(grid, Workers())
    form = choice.likeliest.form
    assert (form.difference, form.hurdles) == (difference, ())
    likeliest, averaged = (each.cumulative(indices, ARM) for each in vars(choice).values())
    np.testing.assert_allclose(averaged, likeliest, atol=0.02)


def test_the_arms_form_has_no_cliff():
    indices = np.outer(X[:, 0], [1, 0, 0, 0])
    grid = Grid.of(np.resize(np.arange(-3.0, 4), 4000), Support(-3, 3, 1))
    y = (X[:, 0] + NOISE * (1 + 0.2 * ARM)).round().clip(-3, 3)
    forms, scales = set(), []
    # As the weights grow, the evidence for a wider treated arm passes its test's critical value.
    for weight in np.arange(0.02, 0.4, 0.015):
        choice = CellProblem(indices, ARM, grid.cells(y), np.full(4000, weight)).choose(
            grid, Workers()
        )
        forms.add(choice.likeliest.form.difference)
        scales.append(choice.averaged.parts[0].log_scale[0])
    assert forms == {Difference.SHIFT, Difference.SCALE}
    assert np.abs(np.diff(scales)).max() < 0.2 * scales[-1]
