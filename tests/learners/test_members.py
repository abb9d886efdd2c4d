"""The default learner's parts, against independent solvers and known surfaces."""

from unittest.mock import patch

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize
from scipy.special import expit, logit
from sklearn.linear_model import Ridge

from cmcstats.data.sampling import Sampling
from cmcstats.functions import Constant, apply_steps
from cmcstats.learners.blend import Blend, best_mixture
from cmcstats.learners.crossfit import CrossFit, HeldOutFit, Problem
from cmcstats.learners.folds import Folds
from cmcstats.learners.members import trees as trees_module
from cmcstats.learners.members.additive import additive, interacting, linear, multiplicative
from cmcstats.learners.members.kernel import kernel
from cmcstats.learners.members.sample import Sample
from cmcstats.learners.members.shrinkage import _Quadratic, shrinkage_path
from cmcstats.learners.members.trees import trees
from cmcstats.learners.platt import fit_platt, platt_scale
from cmcstats.learners.workers import Workers

RNG = np.random.default_rng(0)
X, NEW, NOISE = RNG.normal(size=(1500, 4)), RNG.normal(size=(1500, 4)), RNG.normal(size=1500)
WEIGHTS = RNG.uniform(0.5, 1.5, 1500)


def test_one_ridge_solve_matches_scikit_learn():
    y, penalties = X[:, 0] + NOISE, np.array([1.0, 50, 500, 5000])
    design = np.column_stack([np.ones(1500), X])
    solution, used = _Quadratic.around(np.zeros(5), design, y, WEIGHTS, "identity").solve(penalties)
    ridge = Ridge(1).fit(X / penalties**0.5, y, WEIGHTS)
    np.testing.assert_allclose(solution, [ridge.intercept_, *ridge.coef_ / penalties**0.5], 1e-6)
    gram = (design.T * WEIGHTS) @ design
    hat = np.linalg.solve(gram + np.diag([0, *penalties]), gram)
    np.testing.assert_allclose(used, np.diag(hat)[1:], 1e-6)


def test_a_failed_factorisation_is_no_silent_fit():
    with pytest.raises(np.linalg.LinAlgError):
        _Quadratic(np.array([[1.0, 9], [9, 1]]), np.ones(2), 1).solve(np.ones(1))


@pytest.mark.parametrize("link", ["identity", "logit", "log"])
def test_strong_terms_reach_the_glms_fit_and_useless_ones_go(link):
    index = 0.8 * X[:, 0] - 0.5 * X[:, 1]
    y, family = {
        "identity": (index + NOISE, sm.families.Gaussian()),
        "logit": (
            1.0 * (np.random.default_rng(1).random(1500) < expit(index)),
            sm.families.Binomial(),
        ),
        "log": (np.exp(index) + NOISE / 3, sm.families.Gaussian(sm.families.links.Log())),
    }[link]
    glm = sm.GLM(y, sm.add_constant(X), family, var_weights=WEIGHTS).fit([0, 0.8, -0.5, 0, 0])
    sparse = shrinkage_path(X, np.zeros(4, int), np.arange(4), y, WEIGHTS, link)[:, -1]
    assert (np.abs(sparse - glm.params) < glm.bse)[:3].all()
    assert (np.abs(sparse) < np.abs(glm.params))[3:].all()
    assert sparse[np.abs(glm.tvalues[1:]).argmin() + 1] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    ("member", "surface"),
    [
        (additive, lambda x: np.abs(x[:, 0])),
        (interacting, lambda x: x[:, 0] * x[:, 1]),
        (multiplicative, lambda x: np.exp(0.7 * (x[:, 0] + x[:, 1]).clip(-4, 4))),
        (kernel, lambda x: np.sin(1.5 * (x[:, 0] + x[:, 1]))),
        (trees, lambda x: 1.0 * (x[:, 0] > 0.3) * (x[:, 1] < 0)),
    ],
)
def test_each_member_learns_the_surface_that_a_line_cannot(member, surface):
    mean, spread = surface(X).mean(), surface(X).std()
    sample = Sample(X, (surface(X) - mean) / spread + NOISE / 3, np.ones(1500), False, 0)
    truth = (surface(NEW)[:, None] - mean) / spread
    ours, line = (((m(sample).predict(NEW) - truth) ** 2).mean(0).min() for m in (member, linear))
    assert ours < line / 3


def test_the_mixture_matches_a_constrained_optimiser():
    errors = NOISE[:, None] + X * [0.5, 0.7, 1, 9]
    best = minimize(
        lambda shares: np.mean((errors @ shares) ** 2),
        np.full(4, 0.25),
        bounds=[(0, 1)] * 4,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1},
    )
    np.testing.assert_allclose(best_mixture(errors), best.x, atol=0.005)


def test_a_folds_own_outcomes_have_no_part_in_its_model():
    folds, y = Folds.cross_fitting(np.arange(300) % 3), np.abs(X[:300, 0]) + NOISE[:300]

    def first_model(outcome):
        problem = Problem(X[:300], outcome, np.full(300, True), Sampling(300))
        # Only its members. The other folds' errors set their shares, and those saw this fold.
        fitted = Blend((linear, additive))._fit_fold(problem, folds.labels == 0, 0, 0).fitted
        return fitted.blended(
            {member: np.ones(fit.path.shape[1]) for member, fit in fitted.fits.items()}
        )

    before, after = first_model(y), first_model(np.where(folds.labels == 0, 5 * X[:300, 1], y))
    np.testing.assert_array_equal(before.predict(X), after.predict(X))


@pytest.mark.parametrize("has_step", [False, True])
def test_a_slow_member_stays_only_where_it_helps(has_step):
    y = X[:, 0] + NOISE + has_step * 3.0 * (X[:, 1] > 0) * (X[:, 2] > 0)
    problem = Problem(X, y, np.full(1500, True), Sampling(1500))
    with patch.object(trees_module, "_boost", wraps=trees_module._boost) as boost:
        Blend((linear, trees)).cross_fit(
            problem, Folds.cross_fitting(np.arange(1500) % 5), 0, Workers()
        )
    assert boost.call_count == (5 if has_step else 2)


def test_folds_that_share_a_model_are_all_held_out_of_it():
    rng, folds = np.random.default_rng(0), Folds.cross_fitting(np.arange(60_000) % 5)
    x, y = rng.normal(size=(60_000, 1)), rng.normal(size=60_000)
    # Only the first fold has a slope, so a model that saw it shows one.
    problem = Problem(x, y + 9 * x[:, 0] * (folds.labels == 0), y < 9, Sampling(60_000))
    models = Blend((linear,)).cross_fit(problem, folds, 0, Workers()).models
    slopes = [np.diff(model.predict(np.array([[0.0], [1.0]]))).item() for model in models]
    assert len(set(slopes)) == 2
    assert slopes[:2] == pytest.approx([0, 0], abs=0.05)
    assert min(slopes[2:]) > 3


def test_platt_scaling_is_a_logistic_regression_on_the_log_odds():
    rng = np.random.default_rng(2)
    predicted, weights = rng.uniform(0.1, 0.9, 20_000), rng.uniform(0.5, 1.5, 20_000)
    events = 1.0 * (rng.random(20_000) < expit(0.4 + 0.5 * logit(predicted) + weights - 1))
    design = sm.add_constant(logit(predicted))
    glm = sm.GLM(events, design, sm.families.Binomial(), var_weights=weights).fit()
    calibrated = apply_steps(fit_platt(predicted, events, weights), predicted)
    np.testing.assert_allclose(calibrated, glm.mu, atol=1e-3)
    assert np.ptp(apply_steps(fit_platt(predicted, 1 - events, weights), predicted)) == 0


def test_no_fold_platt_scales_its_own_model():
    folds, everyone = Folds.cross_fitting(np.arange(1500) % 3), np.full(1500, True)
    fit, own, events = (
        CrossFit([Constant(0.5)] * 3, folds),
        folds.labels == 0,
        1.0 * (X[:, 0] > NOISE),
    )
    before, after = (
        platt_scale(HeldOutFit(fit, expit(X[:, 0])), y, WEIGHTS, everyone).held_out
        for y in (events, np.where(own, 1, events))
    )
    np.testing.assert_array_equal(before == after, own)
