"""A model, recalibrated at another site."""

import numpy as np
import pytest

from cmcstats import CMCError
from tests.conftest import binomial_margin, covered
from tests.sharing import cases as kinds
from tests.validation.cases import TRIAL, fitted, people, saved, through_file


def error(model, later):
    return np.sqrt(np.mean((model.predict(later) - later["effect"]) ** 2))


def test_few_people_do_a_right_model_no_harm():
    later = people(1000, 1)
    errors = [error(saved().update(people(200, seed), **TRIAL), later) for seed in range(2, 6)]
    assert np.mean(errors) < error(saved(), later) + 0.02


@pytest.mark.parametrize("slope", [0.4, -1])
def test_many_people_mend_a_wrong_model(slope):
    there, later = (people(2000, seed, level=2, slope=slope) for seed in (1, 2))
    for cohort in there, later:
        cohort["y"] += np.random.default_rng(len(cohort) + int(cohort["w"].sum())).normal(
            0, 1, 2000
        )
    local = saved().update(there, **TRIAL)
    assert error(local, later) < 0.4 * error(saved(), later)
    assert covered(local.get_prediction(later).conf_int(), later["effect"]) > 0.9
    treated = later[later["w"] == 1]
    outcomes = local.get_prediction(treated, which="treated").interval(0.1)
    assert abs(covered(outcomes, treated["y"]) - 0.9) < binomial_margin(0.9, 1000)


def test_outcomes_in_other_units_are_refused():
    there = people(300, 3)
    with pytest.raises(CMCError, match="Check their units"):
        saved().update(there.assign(y=there["y"] + 40), **TRIAL)


def test_a_risk_is_moved_to_the_new_sites():
    there = people(1500, 3, level=-1)
    local = saved("event").update(there, **TRIAL)
    for code, name in enumerate(["control", "treated"]):
        own = there[there["w"] == code]
        risks = local.get_prediction(own, which=name).mean()
        assert risks.mean() == pytest.approx(own["event"].mean(), abs=0.02)


@pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")
@pytest.mark.parametrize("kind", ["cost", "ordered", "competing"])
def test_an_update_saves_like_any_model(kind, tmp_path):
    there = kinds.people(500, 4)
    there = there.assign(cost=2 * there["cost"], time=there["time"] / 1.5)
    old = kinds.frozen(kind)
    before = kinds.answers(old, kinds.NEW[:5])
    local = old.update(there, repeats=1)
    loaded = through_file(local)
    answers = kinds.answers(local, kinds.NEW[:5])
    np.testing.assert_allclose(kinds.answers(loaded, kinds.NEW[:5]), answers, atol=1e-6)
    np.testing.assert_array_equal(kinds.answers(old, kinds.NEW[:5]), before)
    assert "It was then recalibrated on" in " ".join(str(loaded.summary()).split())
    loaded.calculator(tmp_path / "page.html", prefer="lower")
    assert "It was then recalibrated on" in (tmp_path / "page.html").read_text()


def test_results_update_as_their_file_does():
    there = people(200, 5, level=1)
    first, second = (model.update(there, **TRIAL).predict(there) for model in (fitted(), saved()))
    np.testing.assert_allclose(first, second, atol=1e-6)
