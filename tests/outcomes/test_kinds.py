"""A kind of outcome lives in its own class."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

import cmcstats
from cmcstats.data.support import Support
from cmcstats.outcomes.continuous import Continuous
from cmcstats.reports.kinds import PRESENTERS
from cmcstats.reports.kinds.measurement import MeasurementPresenter
from tests.conftest import quick


def test_no_analysis_or_result_asks_for_the_kind():
    package = Path(cmcstats.__file__).parent
    asking = {
        path.parent.relative_to(package).as_posix()
        for path in package.rglob("*.py")
        if re.search(
            r"\.(is_)?binary\b|\b(Binary|Continuous|Limited|Gridded)(System)?\b",
            path.read_text("utf-8"),
        )
    }
    assert "reports/kinds" in asking
    assert not asking & {"estimation", "model", "reports/analyses", "reports/text", "results"}
    heads = [path.read_text("utf-8") for path in (package / "heads").rglob("*.py")]
    assert not any("is_binary" in source for source in heads)


class Cost(Continuous):
    pass


class CostPresenter(MeasurementPresenter):
    words = replace(MeasurementPresenter.words, effect_axis="Extra {}", estimate_header="extra")


def test_a_new_kind_needs_no_change_elsewhere(df, monkeypatch):
    monkeypatch.setitem(PRESENTERS, Cost, CostPresenter)
    monkeypatch.setattr(
        cmcstats.api, "kind_of", lambda *_: Cost("cost", ("old", "new"), Support(0))
    )
    res = quick(df)
    control, treated = (
        res.get_prediction(which=arm).mean().mean() for arm in ("control", "treated")
    )
    np.testing.assert_allclose(res.ratio()["estimate"]["ATE"], treated / control)
    assert re.search(r"extra +SE", str(res.summary()))
    assert res.subgroups("site").title == "Extra cost, by site"
