"""Rows that are pieces or copies of people, and ordinary clusters that are neither."""

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC, CMCError
from tests.conftest import assert_same, quick
from tests.data.test_surv import PEOPLE, read


def start_stop_rows():
    people = PEOPLE.rename_axis("id").reset_index()
    rows = people.assign(tstart=[np.arange(0, time, 0.25) for time in people["time"]])
    rows = rows.explode("tstart", ignore_index=True).astype({"tstart": float})
    stop = np.minimum(rows["time"], rows["tstart"] + 0.25)
    return rows.assign(time=stop, status=rows["status"] * (stop == rows["time"]))


def recurrences():
    """Three spells for each person, of which the first two end in an event."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"id": np.arange(600) // 3, "gap": rng.exponential(1, 600)})
    rows["time"] = rows.groupby("id")["gap"].cumsum()
    rows["tstart"] = rows.groupby("id")["time"].shift(fill_value=0)
    return rows.assign(status=rows.index % 3 < 2, w=rows["id"] % 2)


@pytest.mark.parametrize(
    ("rows", "time", "groups"),
    [
        (start_stop_rows(), "time", "id"),
        (start_stop_rows(), "time", None),
        (start_stop_rows().drop(columns="tstart"), "time", "id"),
        (start_stop_rows().sample(frac=1, random_state=0), "time - tstart", "id"),
        (recurrences(), "time", "id"),
    ],
)
def test_start_stop_rows_are_refused(rows, time, groups):
    with pytest.raises(CMCError, match=r"start-stop rows.*Give each person one row"):
        read(rows, f"Surv({time}, status) ~ 1 | w", groups=groups)


def test_the_last_row_of_each_person_is_the_remedy():
    np.testing.assert_array_equal(read(start_stop_rows().groupby("id").last()), read())


@pytest.mark.parametrize("time", ["gap", "time - tstart"])
def test_times_between_recurrences_fit(time):
    assert len(read(recurrences(), f"Surv({time}, status) ~ 1 | w", groups="id")) == 600


@pytest.mark.parametrize("scale", [1, 20])
@pytest.mark.parametrize("is_shared", [False, True])
def test_paired_eyes_fit(scale, is_shared):
    rng = np.random.default_rng(0)
    eyes = pd.DataFrame({"id": np.arange(800) // 2, "w": np.arange(800) % 2, "start": 0})
    loss = rng.exponential(scale, 800)
    end = rng.uniform(0, 4, 800)[eyes["id"] if is_shared else eyes.index]
    eyes = eyes.assign(time=np.minimum(loss, end), status=loss <= end)
    follow_up = read(eyes, "Surv(time, status) ~ 1 | w", groups="id", horizon=3)
    np.testing.assert_array_equal(follow_up, eyes[["time", "status"]].astype(float))


@pytest.mark.parametrize("name", [".imp", "Imputation_", "_Imputation_", "_mi_m", "imp"])
def test_stacked_imputations_are_refused(df, name):
    original = df.assign(age=df["age"].mask(df.index < 20))
    copies = [original, *(df.assign(age=original["age"].fillna(50 + k)) for k in range(3))]
    stacked = pd.concat([copy.assign(**{name: k}) for k, copy in enumerate(copies)])
    with pytest.raises(CMCError, match=f"'{name}'.*stacked imputations.*missing='multiple'"):
        quick(stacked)
    model = CMC.from_formula("y ~ age | w", stacked, subset=stacked[name] == 0, missing="multiple")
    np.testing.assert_array_equal(model.exog[:, 0], original["age"])


def test_a_flag_or_a_drug_is_no_imputation(df, clean):
    assert_same(quick(df.assign(imputation=df.index % 2, imp=df["w"] + 1)), clean)
    assert quick(df.assign(imp=df.index % 3 + 1), "y ~ C(imp) | w").nobs == 300


def test_rows_that_start_a_day_after_the_last_stop_are_refused():
    rows = start_stop_rows()
    rows = rows.assign(first_day_from=100 * rows["tstart"] + 1, stop=np.ceil(100 * rows["time"]))
    rows = rows.assign(days=rows["stop"] - rows["first_day_from"] + 1).drop(columns="tstart")
    with pytest.raises(CMCError, match="start-stop rows"):
        read(rows, "Surv(days, status) ~ 1 | w", groups="id")
