"""The coverage report shows what is wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests.conftest import covered, fit_once


@pytest.mark.filterwarnings("ignore::cmcstats.MissingDataWarning")
def test_the_frame_matches_a_count_by_hand(trial, default_fit):
    new = trial[1].assign(x1=trial[1]["x1"].mask(trial[1].index < 5))
    frame = default_fit.coverage(new, truth="ite", alpha=0.1).frame.set_index("target")
    treated = new[5:].query("w == 1")
    share = covered(
        default_fit.get_prediction(treated, which="treated").interval(0.1), treated["y"]
    )
    wilson = stats.binomtest(round(share * len(treated)), len(treated)).proportion_ci(
        method="wilson"
    )
    expected = [0.9, share, wilson.low, wilson.high, len(treated)]
    assert list(frame.loc["treated"].drop("width")) == pytest.approx(expected)
    assert frame.loc["effect", "coverage"] == pytest.approx(
        covered(default_fit.interval(new[5:], 0.1), new["ite"][5:])
    )
    assert set(default_fit.coverage(new.drop(columns=["y", "w"]), truth="ite").frame["target"]) == {
        "effect"
    }


def test_it_exposes_drift(trial, default_fit):
    drifted = trial[1].assign(y=trial[1]["y"] + 1.5 * trial[1]["w"])
    frame = default_fit.coverage(drifted, alpha=0.1).frame.set_index("target")
    assert frame.loc["treated", "ci_upper"] < 0.7 < 0.87 < frame.loc["control", "coverage"]


def test_it_exposes_a_constant_width_under_unequal_noise():
    rng = np.random.default_rng(0)
    x = rng.random(4000)
    people = pd.DataFrame(
        {"x": x, "w": rng.integers(2, size=4000), "y": rng.normal(0, 0.2 + 2 * x)}
    )
    constant, adaptive = (
        fit_once("y ~ x | w", people, adaptive=flag, folds=5).coverage(by="x", alpha=0.1).frame
        for flag in (False, True)
    )
    assert constant["ci_upper"].min() < 0.8 < 0.95 < constant["ci_lower"].max()
    assert adaptive["coverage"].between(0.86, 0.94).all()
    assert adaptive["width"].mean() < 0.95 * constant["width"].mean()


def test_binary_calibration_exposes_drift(df, binary_fit):
    held_out = binary_fit.coverage().calibration
    assert np.abs(held_out["predicted"] - held_out["observed"]).max() < 0.15
    drifted = binary_fit.coverage(df.assign(y=df["y"] > 5.5)).calibration
    assert (drifted["ci_lower"] > drifted["predicted"]).sum() >= 4
