"""What a reader gets: the summary's sentences, labels, Table 1 and the report files."""

import html
import re
import sys

import docx
import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.weightstats import DescrStatsW

from cmcstats import CMCError
from tests.conftest import make_cohort, quick

LABELS = {
    "wt_82": "Weight gain (kg)",
    "age_71": "Age (years)",
    "site_id": "Clinic",
    "qsmk": "Quitting",
}
NAMED = "wt_82 ~ age_71 + site_id | qsmk"


def flat(printout):
    return " ".join(str(printout).split())


def texts_of(figure):
    figure.canvas.draw()
    return [text.get_text() for text in figure.findobj(lambda part: hasattr(part, "get_text"))]


@pytest.fixture(scope="module")
def people():
    people = make_cohort(600).set_axis(list(LABELS), axis=1)
    return people.assign(wt_82=people["wt_82"] + people["qsmk"] * (people["age_71"] - 60) / 10)


@pytest.fixture(scope="module")
def labelled(people):
    return quick(people, NAMED, labels=LABELS, propensity=None)


def outcome_of_kind(kind, people):
    y, rng = people["y"], np.random.default_rng(1)
    if kind in ("risk", "time"):
        time, end = rng.exponential(y.clip(1)), rng.uniform(0, 30, len(y))
        columns = {"time": np.minimum(time, end), "status": time <= end}
        return people.assign(**columns), "Surv(time, status)", {"horizon": 8, "scale": kind}
    values = {
        "number": y - 7,
        "event": y > 7,
        "cost": np.exp(y / 3) * (y > 6),
        "rating": pd.cut(y, [-99, 6, 7, 8, 99], labels=["poor", "fair", "good", "very good"]),
    }
    return people.assign(y=values[kind]), "y", {}


@pytest.mark.parametrize("kind", ["number", "event", "cost", "rating", "risk", "time"])
def test_a_summary_fits_one_screen_and_opens_with_the_answer(kind):
    people, outcome, options = outcome_of_kind(kind, make_cohort(500))
    res = quick(people, f"{outcome} ~ age + site | w", **options)
    lines = str(res.summary()).splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 80
    lead = flat("\n".join(lines[2:]).split("====")[0])
    ends = re.search(r"95% CI (-?[\d.]+) to (-?[\d.]+)", lead).groups()
    unit = 100 if kind in ("event", "risk") else 1
    assert np.abs(list(map(float, ends))).max() == pytest.approx(
        unit * res.conf_int().loc["ATE"].abs().max(), rel=0.03
    )
    # What rests on rho is in the body, between its bounds and an inactive treatment's figures.
    assert "rho" not in lead
    rows = [line for line in lines if line.startswith(("Any dep", "rho = 0 ", "If inactive"))]
    bounds, shares, inactive = (re.findall(r"([\d.]+)%", row) for row in rows)
    expected = 100 * res.get_prediction().summary_frame()["p_positive"].mean()
    place = 2 if kind in ("event", "risk", "rating") else 0
    assert float(shares[place]) == pytest.approx(expected, abs=0.5)
    assert float(shares[place]) <= float(bounds[place])
    assert inactive[0] == inactive[place or 1]


def test_labels_reach_every_printout_and_plot_but_no_frame(people, labelled):
    res, plain = labelled, quick(people, NAMED, propensity=None)
    reports = [res.balance(), res.subgroups("age_71"), res.subgroups(["site_id", "age_71"])]
    reports += [res.heterogeneity(), res.importance(), res.sensitivity(), res.explain(0, "higher")]
    reports += [res.policy("higher", threshold=2, max_depth=1), res.coverage(by="site_id")]
    figures = [report.plot() for report in reports]
    figures += [res.plot_effect("age_71"), res.plot_overlap(), res.plot_distribution(0)]
    shown = [*map(flat, reports), flat(res.summary()), res.methods_text()]
    shown += [text for figure in figures for text in texts_of(figure)]
    assert [text for text in shown if re.search("|".join(LABELS), text)] == []
    assert all(label.lower() in " ".join(shown).lower() for label in LABELS.values())
    pd.testing.assert_frame_equal(res.balance().frame, plain.balance().frame)
    assert set(res.importance().frame.index) == {"age_71", "site_id"}


@pytest.mark.parametrize(
    ("labels", "message"),
    [({"agee": "Age"}, "no such column.*age"), (["Age"], "takes columns"), ({"age": 1}, "takes")],
)
def test_bad_labels_are_refused(df, labels, message):
    with pytest.raises(CMCError, match=message):
        quick(df, labels=labels)


def test_table_1_has_quartiles_weighted_means_and_variance_ratios(df):
    df["crp"] = np.random.default_rng(0).lognormal(0, 1, len(df)).clip(max=8)
    res = quick(df, "y ~ age + crp | w", propensity=None)
    table, chance = res.balance(), res.propensity
    rows, weights = table.frame.set_index("variable"), 1 / chance.where(df["w"] == 1, 1 - chance)
    variances = {}
    for arm, own in zip(("control", "treated"), (df["w"] == 0, df["w"] == 1), strict=True):
        quartiles = rows.loc["crp", [f"{arm}_q1", f"{arm}_median", f"{arm}_q3"]].astype(float)
        np.testing.assert_allclose(quartiles, df["crp"][own].quantile([0.25, 0.5, 0.75]))
        weighted = DescrStatsW(df["crp"][own], weights[own])
        assert rows.loc["crp", f"{arm}_weighted"] == pytest.approx(weighted.mean)
        variances[arm] = weighted.var
    ratio = variances["treated"] / variances["control"]
    assert rows.loc["crp", "variance_ratio_after"] == pytest.approx(ratio)
    age, crp = (row[1] for row in table.tables[0].rows[1:])
    assert re.fullmatch(r"[\d.]+ \([\d.]+\)", age)
    assert re.fullmatch(r"[\d.]+ \[[\d.]+, [\d.]+\]", crp)


def test_word_gets_the_same_report_as_real_tables(labelled, tmp_path):
    for name in ("study.docx", "study.html"):
        labelled.report(tmp_path / name, subgroups=["site_id"], prefer="higher")
    file = docx.Document(tmp_path / "study.docx")
    page = re.sub(
        r"<style>.*?</style>", "", (tmp_path / "study.html").read_text("utf-8"), flags=re.S
    )
    assert len(file.inline_shapes) == page.count("<img") >= 7
    cells = [cell.text.strip() for t in file.tables for row in t.rows for cell in row.cells]
    on_page = [html.unescape(c).strip() for c in re.findall(r"<t[dh](?: [^>]*)?>(.*?)</t", page)]
    assert [cell.replace("\u2212", "-").replace("\xa0", " ") for cell in cells] == on_page
    assert not re.search(r"[ (]-\d", " ".join(cells))
    headings = [each.text for each in file.paragraphs if each.style.name == "Heading 1"]
    assert headings == ["Abstract", "Methods", "Results", "References", "Supplement"]
    assert f"{labelled.params['ATE']:.2f}" in file.paragraphs[4].text
    everything = " ".join([*cells, *(each.text for each in file.paragraphs)])
    assert not re.search("|".join([*LABELS, r"\[T\.", r"\[0\.025", "nan"]) + r"\b", everything)


def test_word_keeps_users_text_as_text(df, tmp_path):
    name = "<w:t>$\\x$ & \x0b\x00 age"
    quick(df, labels={"age": name}).report(tmp_path / "study.docx")
    tables = docx.Document(tmp_path / "study.docx").tables
    assert any(row.cells[0].text.startswith("<w:t>$\\x$ &") for row in tables[0].rows)


def test_other_formats_and_a_missing_extra_are_named(clean, tmp_path, monkeypatch):
    with pytest.raises(CMCError, match=r"\.html or \.docx"):
        clean.report(tmp_path / "study.pdf")
    monkeypatch.setitem(sys.modules, "docx", None)
    with pytest.raises(CMCError, match="pip install python-docx"):
        clean.report(tmp_path / "study.docx")


def test_a_label_says_no_or_yes_only_of_a_real_flag(df):
    df = df.assign(male=df.index % 2, arm=df.index % 3)
    df["y"] += 4 * (df["arm"] == 1) * (df["male"] - 0.5)
    labels = {"male": "Male", "arm": "Regimen"}
    res = quick(df, "y ~ age + male | arm", treated=1, control=0, labels=labels)
    assert "regimen 1 (treated) against regimen 0" in flat(res.summary())
    assert "Male is yes regimen 1" in flat(res.policy("higher", max_depth=1))
    assert {"no", "yes"} <= set(texts_of(res.plot_effect("male")))
    assert re.search(r"Male p [=<] .* no .* yes", flat(res.subgroups(["male"])))
    assert re.search(r"condition on male .* no .* yes", flat(res.subgroups([df["male"] == 0])))


def test_the_forest_counts_events_among_those_with_an_outcome(df):
    df["y"] = (df["y"] > 7).astype(float).mask(df.index % 5 == 0)
    events, sizes = (df.groupby("w")["y"].agg(how).astype(int) for how in ("sum", "count"))
    everyone = quick(df).subgroups(["site"]).tables[0].rows[0]
    assert everyone[1:3] == [f"{events[arm]}/{sizes[arm]}" for arm in (1, 0)]


def test_a_missing_folder_fails_before_the_work(clean, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere'$"):
        clean.report(tmp_path / "nowhere" / "study.html")


def test_the_summary_and_the_test_of_variation_give_one_p_value(df):
    res = quick(df, repeats=2)
    assert res.heterogeneity().pvalue == res._fit.variation.pvalue
    assert f"(p = {res.heterogeneity().pvalue:.3f})" in flat(res.summary())


def test_a_failed_write_keeps_the_old_report(clean, tmp_path, monkeypatch):
    def fail_midway(document, path):
        path.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr("cmcstats.display.reports.write_word", fail_midway)
    monkeypatch.setattr("cmcstats.reports.paper.write_up.WriteUp.document", lambda *given: None)
    path = tmp_path / "study.docx"
    path.write_text("old")
    with pytest.raises(OSError, match="No space"):
        clean.report(path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("study.docx", "old")]
    with pytest.raises(CMCError, match="is a folder"):
        clean.report(tmp_path)


@pytest.mark.parametrize(
    ("outcome", "options", "unused"),
    [
        ("I(y > 7)", {"method": "mc", "adaptive": False}, "method=, n_draws= and adaptive="),
        ("I(y > 7)", {"method": "mc", "learner": "X"}, "n_draws="),
        ("I(y.clip(7))", {"method": "convolution"}, "method= and n_draws="),
        ("y", {"method": "convolution"}, "n_draws="),
        ("y", {"method": "mc"}, None),
    ],
)
def test_the_summary_names_options_that_had_no_part(df, outcome, options, unused):
    printed = flat(quick(df, f"{outcome} ~ age | w", **{"adaptive": True} | options).summary())
    assert f", {unused} not used" in printed if unused else "not used" not in printed
