"""The hazard model against a pooled logistic regression, with a row for each person and cell."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

from cmcstats.data.study import CENSORED, COMPETING, EVENT
from cmcstats.regressions.cell_model import BEND_LEVELS, Difference
from cmcstats.regressions.hazard import HazardProblem
from cmcstats.regressions.timeline import REACHED, Exits

N_PEOPLE = 2000
N_CELLS = 6
# Each person counts so many times that the priors have no say.
HEAVY = 1e5
COVARIATES = "baseline + other + bend0 + bend1 + bend2 + bend3"


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    baseline, other = rng.standard_normal((2, N_PEOPLE))
    arm = np.arange(N_PEOPLE) % 2
    log_odds = 0.7 * baseline - 0.4 * other - 0.5 * arm
    hazards = expit(log_odds[:, None] + np.linspace(-2.5, -1.5, N_CELLS))
    people = pd.DataFrame({"baseline": baseline, "other": other, "arm": arm})
    people["cell"] = N_CELLS - 1
    people["kind"] = REACHED
    for cell in range(N_CELLS):
        for kind, hazard in (EVENT, hazards[:, cell]), (COMPETING, 0.03), (CENSORED, 0.05):
            leaves = (people["kind"] == REACHED) & (rng.random(N_PEOPLE) < hazard)
            people.loc[leaves, ["cell", "kind"]] = cell, kind
    for place, level in enumerate(BEND_LEVELS):
        beyond = baseline - np.quantile(baseline, level)
        people[f"bend{place}"] = np.maximum(beyond if level > 0.5 else -beyond, 0)
    return people


def person_periods(people, kind=EVENT):
    """In a cell the event comes first, then a competing one, and then censoring."""
    earlier = {EVENT: [], COMPETING: [EVENT], CENSORED: [EVENT, COMPETING]}[kind]
    rows = people.reset_index(names="person").merge(
        pd.Series(range(N_CELLS), name="period"), "cross"
    )
    is_last = rows["period"] == rows["cell"]
    rows["happened"] = 1 * (is_last & (rows["kind"] == kind))
    is_at_risk = (rows["period"] < rows["cell"]) | (is_last & ~rows["kind"].isin(earlier))
    return rows[is_at_risk]


def problem_of(people, kind=EVENT, weight=HEAVY):
    """With an even propensity, and no index of variation or of timing."""
    zeros = np.zeros(N_PEOPLE)
    indices = np.column_stack([people["baseline"], zeros + 0.5, zeros, zeros, people["other"]])
    exits = Exits(people["cell"].to_numpy(), people["kind"].to_numpy())
    return HazardProblem(
        indices=indices,
        arm=people["arm"].to_numpy(),
        last=exits.last_at_risk(kind),
        happened=exits.kinds == kind,
        weights=zeros + weight,
        folds=np.zeros(N_PEOPLE, int),
        rows=np.arange(N_PEOPLE),
        n_arms=2,
    )


@pytest.mark.parametrize(
    ("kind", "difference", "drifts", "terms"),
    [
        (EVENT, Difference.SHIFT, False, "arm"),
        (COMPETING, Difference.SHIFT, False, "arm"),
        (CENSORED, Difference.SHIFT, False, "arm"),
        (EVENT, Difference.SHIFT, True, "arm + baseline:clock + other:clock"),
        (EVENT, Difference.SCALE, False, "arm + arm:clock"),
        (EVENT, Difference.SHAPE, False, "arm:C(period)"),
    ],
    ids=["events", "competing", "censoring", "drifting slopes", "drifting ratio", "own shapes"],
)
def test_hazards_and_deviance_are_those_of_pooled_logistic_regression(
    people, kind, difference, drifts, terms
):
    problem = problem_of(people, kind)
    model, deviance = problem.fit(problem.form(N_CELLS, difference), drifts=drifts)
    rows = person_periods(people, kind)
    rows = rows.assign(clock=model.clock[1, rows["period"]])
    theirs = smf.logit(f"happened ~ 0 + C(period) + {COVARIATES} + {terms}", rows).fit(disp=False)
    ours = model(problem.indices, problem.arm)[rows["person"], rows["period"]]
    np.testing.assert_allclose(ours, theirs.predict(), rtol=1e-3)
    assert deviance / HEAVY == pytest.approx(-2 * theirs.llf, abs=0.01)


def test_influences_give_the_robust_standard_error(people):
    problem = problem_of(people)
    model, _ = problem.fit(problem.form(N_CELLS, Difference.SHIFT))
    # The treatment's column follows that of the levels. This asks for its mean slope.
    gradient = np.zeros((N_CELLS, model.design(problem.indices, problem.arm).shape[1], 1))
    gradient[:, 1, 0] = np.linalg.pinv(model.clock)[:, 0]
    influence = problem.influence(model, gradient)
    rows = person_periods(people)
    rows = rows.assign(clock=model.clock[1, rows["period"]])
    formula = f"happened ~ 0 + C(period) + {COVARIATES} + arm + baseline:clock + other:clock"
    clusters = {"groups": rows["person"].to_numpy(), "use_correction": False}
    theirs = smf.logit(formula, rows).fit(disp=False, cov_type="cluster", cov_kwds=clusters)
    assert np.linalg.norm(influence) == pytest.approx(theirs.bse["arm"], rel=1e-3)


def test_the_priors_hardly_move_the_chosen_hazard_ratio(people):
    problem = problem_of(people, weight=1)
    model = problem.choose(N_CELLS, drifts=False).likeliest
    assert model.form.difference == Difference.SHIFT
    control = model.predictor(problem.indices, np.zeros(N_PEOPLE, int))
    treated = model.predictor(problem.indices, np.ones(N_PEOPLE, int))
    formula = f"happened ~ 0 + C(period) + {COVARIATES} + arm"
    theirs = smf.logit(formula, person_periods(people)).fit(disp=False)
    np.testing.assert_allclose(treated - control, theirs.params["arm"], atol=theirs.bse["arm"] / 10)
