"""A loaded model gives the fit's own numbers, and its file holds nobody's value."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor

from cmcstats import CMCError, load
from cmcstats.learners.members.additive import Basis
from cmcstats.learners.scaling import Rescaled
from cmcstats.model import compaction
from cmcstats.model.traversal import parts_within
from cmcstats.sharing import file
from tests.conftest import fit_once, make_cohort, quick
from tests.sharing.cases import FITS, NEW, STUDIED, answers, fitted, frozen

pytestmark = pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")
PERSON = {"age": 55, "site": "East"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def saved(res, path):
    res.save(path)
    return load(path)


def stored_numbers(stored):
    if isinstance(stored, dict | list):
        items = stored.values() if isinstance(stored, dict) else stored
        return [number for item in items for number in stored_numbers(item)]
    return [stored] if isinstance(stored, float) else []


def count_found(values, numbers):
    """How many of the values are among the numbers, to eight digits."""
    return len({f"{value:.8g}" for value in values} & {f"{number:.8g}" for number in numbers})


@pytest.mark.parametrize("kind", [kind for kind in FITS if kind != "stand-in"])
def test_a_file_gives_the_fits_numbers_and_holds_nobodys_value(kind, path):
    res = fitted(kind)
    model = saved(res, path)
    np.testing.assert_allclose(answers(model, NEW[:12]), answers(res, NEW[:12]), 0, 1e-6)

    private = STUDIED[["a", "b", "y", "time"]].to_numpy().ravel().tolist()
    private += STUDIED["cost"][STUDIED["cost"] > 0].tolist()
    assert not count_found(private, stored_numbers(json.loads(path.read_text())))
    assert f'"shape":[{len(STUDIED)}' not in path.read_text()
    # A knot is stored in standard deviations, so take it back to the data's units.
    for part in parts_within(model._view.of_outcomes):
        for basis in parts_within(part) if isinstance(part, Rescaled) else ():
            if isinstance(basis, Basis):
                scaler = part.scaler
                knots = basis.knots * scaler.spread[basis.bent] + scaler.centre[basis.bent]
                assert not np.isclose(knots[:, None], STUDIED["a"], 0, 1e-7).any()

    again = path.with_name("again.json")
    pickle.loads(pickle.dumps(model)).save(again)
    assert again.read_text() == path.read_text()


def test_the_search_for_values_would_find_one():
    stored = {"parts": [{"ranges": [float(STUDIED["a"].max())]}]}
    assert count_found(STUDIED["a"], stored_numbers(stored)) == 1


def test_rounding_hardly_moves_a_prediction_even_along_a_skewed_covariate():
    people = STUDIED.assign(a=np.exp(2.5 * STUDIED["a"]), y=STUDIED["y"] + 2 * STUDIED["a"])
    fit = fit_once("y ~ a + b | w", people, folds=2, adaptive=False, propensity=0.5)._fit
    exact = fit.of_outcomes.forecaster(fit.study.x).means
    assert np.abs(fit.model.of_outcomes(fit.study.x).means - exact).max() < 0.03 * people["y"].std()


def test_a_large_model_keeps_fewer_repeats(monkeypatch, path):
    sizes = []
    for most in 10**9, 1:
        monkeypatch.setattr(compaction, "_MOST_BYTES", most)
        res = quick(make_cohort(), estimator=None, repeats=3, folds=2)
        assert saved(res, path).predict(PERSON).item() == res.predict(PERSON).item()
        sizes.append(path.read_text().count('"Rescaled"'))
    assert sizes[0] > 2 * sizes[1]


def test_a_rare_level_is_not_named_and_so_is_unseen(df, path):
    df.loc[:2, "site"] = "Zanzibar"
    df["code"] = np.where(df.index < 4, 86753, df.index % 3)
    df["drug"] = np.where(df.index > 296, "Quinine", df["w"].map({0: "none", 1: "some"}))
    grades = ["mild", "severe", "Moribund"]
    df["y"] = pd.Categorical.from_codes((df["y"] > 7) + 1 * (df["y"].rank() > 297), grades, True)
    df.index = [f"patient-{row}" for row in df.index]
    formula = "y ~ age + site + C(code) + I(site == 'Zanzibar'):age | drug"
    res = quick(df, formula, treated="some", control="none")
    model = saved(res, path)
    model.calculator(path.with_suffix(".html"), prefer="lower")
    texts = path.read_text() + path.with_suffix(".html").read_text("utf-8") + str(model.summary())
    for secret in "Zanzibar", "86753", "Quinine", "Moribund", "patient-":
        assert secret not in texts
    person = PERSON | {"code": 2}
    assert model.predict(person).item() == pytest.approx(res.predict(person).item(), abs=1e-6)
    for rare in {"site": "Zanzibar"}, {"code": 86753}:
        assert np.isfinite(res.predict(person | rare).item())
        with pytest.raises(CMCError, match=f"{next(iter(rare))}.*{rare[next(iter(rare))]}"):
            model.predict(person | rare)


def test_a_column_that_rests_on_a_few_people_does_not_give_their_values_back(df, path):
    df["age"] += np.random.default_rng(0).random(len(df))
    df.loc[0, "site"] = "Zanzibar"
    df["dose"] = np.where(df.index == 7, 137.2531, 0)
    df["lab"] = pd.Series([3.2171, 8.9113, 5.5537])
    df["code"] = np.where(df.index < 2, 987654, df.index % 2)
    quick(df, "y ~ site * age + dose + lab + C(code * 1) | w", missing="impute").save(path)
    numbers = stored_numbers(json.loads(path.read_text()))
    private = np.array([df["age"][0], 137.2531, *df["lab"][:3]])
    assert not count_found([*private, *private / 2, *private / len(df)], numbers)
    assert "987654" not in path.read_text()


@pytest.mark.parametrize("term", ["C(age // 10)", "np.log(age - 18)", "np.log(90 - age)"])
def test_someone_beyond_the_range_is_held_where_the_term_has_a_value(df, term):
    df["age"] = np.linspace(18.3, 89.5, len(df))
    assert np.isfinite(quick(df, f"y ~ {term} | w").predict({"age": [17.5, 91]})).all()


def test_a_model_that_could_predict_nobody_is_refused(df, path):
    res = quick(df.assign(clinic=[f"c{row // 4}" for row in df.index]), "y ~ clinic | w")
    with pytest.raises(CMCError, match="Every level of 'clinic'"):
        res.save(path)


def test_an_extreme_whole_number_is_rounded_away(df, path):
    df.loc[0, "age"] = 103
    assert "30 to 105;" in str(saved(quick(df), path).summary())


def test_a_linear_estimator_is_copied_exactly(df, path):
    for outcome, learner in ("y", "S"), ("I(y > 7)", "T"):
        res = quick(df, f"{outcome} ~ age + site | w", learner, propensity=LogisticRegression())
        model = saved(res, path)
        new = make_cohort(20, seed=1)
        np.testing.assert_allclose(answers(model, new), answers(res, new), 0, 1e-6)
        assert "stand-in" not in str(model.summary())


def test_any_other_gets_a_stand_in_whose_stated_gap_holds_for_new_people(path):
    res = fitted("stand-in")
    model = saved(res, path)
    original, copy = (each.get_prediction(NEW).summary_frame() for each in (res, model))
    gap = np.sqrt(((original["mean"] - copy["mean"]) ** 2).sum() / (original["mean_se"] ** 2).sum())
    assert 0 < gap == pytest.approx(model._saved.card.gap.effect, abs=0.1)
    assert "A stand-in takes the place" in " ".join(model.summary().notes)
    assert "sklearn" not in path.read_text()


def test_a_stand_in_that_is_too_far_off_is_refused(path):
    squares = np.sin(7 * STUDIED["a"]) * np.sin(7 * STUDIED["b"])
    people = STUDIED.assign(y=squares * (1 + 3 * STUDIED["w"]))
    res = quick(people, "y ~ a + b | w", estimator=KNeighborsRegressor(1))
    with pytest.raises(CMCError, match=r"KNeighborsRegressor.*too far off.*default learner"):
        res.save(path)
    assert not path.exists()


def test_a_users_function_is_refused_by_name_and_so_is_the_split(df, path):
    def frailty(age):
        return age**2

    res = fit_once("y ~ frailty(age) | w", df, estimator="linear", adaptive=False)
    assert np.isfinite(res.predict(PERSON).item())
    with pytest.raises(CMCError, match=r"uses frailty\. .*Compute that term as a column"):
        res.save(path)
    with pytest.raises(CMCError, match="folds='split' cannot be saved"):
        quick(df, folds="split").calculator(path.with_suffix(".html"), prefer="lower")


def test_a_failed_write_leaves_the_old_file_whole(clean, path, monkeypatch):
    path.write_text("old")
    monkeypatch.setattr(file, "MOST_BYTES", 1000)
    with pytest.raises(CMCError, match="the limit is"):
        clean.save(path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["old"]
    with pytest.raises(CMCError, match=r"is no \.json file"):
        clean.save(path.rename(path.with_suffix(".csv")))


def test_a_contrast_and_a_scale_are_saved_as_they_stand(path):
    for source in fitted("competing"), frozen("competing"):
        view = source.with_scale("time").contrast("low", "high")
        model = saved(view, path)
        assert (model.levels, model.scale) == (["high", "low"], "time")
        pd.testing.assert_series_equal(model.predict(NEW), view.predict(NEW))


def test_it_scores_a_dask_frame():
    new = NEW.reset_index(drop=True)
    lazy = dd.from_pandas(new, npartitions=2)
    for model in frozen("measurement"), frozen("arms"):
        found = model.predict(lazy).compute(scheduler="sync")
        np.testing.assert_allclose(found, model.predict(new))


def test_the_card_has_the_study_its_result_and_its_inputs(clean, path):
    text = " ".join(str(saved(clean, path).summary()).split())
    lower, upper = clean.conf_int().loc["ATE"]
    assert f"{clean.params['ATE']:.2f} ({lower:.2f} to {upper:.2f})" in text
    for part in "study of 300 people", "not been validated", "age: 30 to 80", "North (", "coverage":
        assert part in text
    assert "anonym" not in text


@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [
        ("event", lambda model: model.predict(), "holds no people"),
        ("event", lambda model: model.explain(7), "holds no people"),
        ("event", lambda model: model.explain(NEW), "one complete row, but 200"),
        ("event", lambda model: model.with_scale("time"), "for a censored time"),
        ("event", lambda model: model.plot_curves(NEW[:1]), "for a censored time"),
        ("event", lambda model: model.contrast(1), "only two"),
        ("event", lambda model: model.calculator("page.txt", prefer="lower"), "end in .html"),
        ("arms", lambda model: model.interval(NEW), r"\.contrast\(treated\)"),
        ("arms", lambda model: model.contrast("most"), "not among the arms"),
    ],
)
def test_calls_that_do_not_apply_say_why(kind, call, message):
    with pytest.raises(CMCError, match=message):
        call(frozen(kind))


def test_its_curves_are_the_fits(path):
    res = fitted("censored")
    ours, theirs = (each.plot_curves(NEW[:1]).axes[0].lines for each in (saved(res, path), res))
    np.testing.assert_allclose(ours[1].get_xydata(), theirs[1].get_xydata())


def test_new_data_become_the_study_that_a_fit_would_make():
    fit = fitted("competing")._fit
    new = fit.model.read(STUDIED, for_effect=False, observed=True).study
    new = new.take(fit.cohort.rows.positions)
    for part in "x", "recorded", "arm":
        np.testing.assert_array_equal(getattr(new, part), getattr(fit.study, part))


def test_a_pickled_fit_stays_exact_between_the_stored_correlations():
    res = fitted("measurement")
    res.predict(NEW)
    loaded = pickle.loads(pickle.dumps(res))
    frames = [each.get_prediction(NEW, rho=-0.434).summary_frame() for each in (res, loaded)]
    pd.testing.assert_frame_equal(*frames, check_exact=True)
