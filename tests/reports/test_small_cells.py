"""No printed mean rests on fewer than five people, and the report shows no count from 1 to 4."""

import html
import re

import numpy as np
import pytest

from cmcstats import SmallSampleWarning
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.text.flow import draw_flow
from tests.conftest import quick


def report_rows(res, path):
    """The text of the report, and the cells of the first row with each name."""
    res.report(path / "r.html")
    page = re.sub(
        r"<img[^>]*>|<style>.*?</style>", "", (path / "r.html").read_text("utf-8"), flags=re.S
    )
    rows = [
        [html.unescape(cell).strip() for cell in re.findall(r"<td[^>]*>(.*?)</td>", row)]
        for row in re.findall(r"<tr>.*?</tr>", page, re.S)
    ]
    return html.unescape(page), {row[0]: row[1:] for row in rows[::-1] if row}


@pytest.mark.parametrize(("count", "is_shown"), [(1, False), (4, False), (5, True)])
@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_table_1_has_no_mean_of_a_few(df, count, is_shown):
    load = np.where(df["w"], np.nan, 48_000 + df.index)
    load[np.flatnonzero(df["w"])[:count]] = 48_213
    table = quick(df.assign(load=load), "y ~ age + load | w", missing="impute").balance()
    assert ("48213" in str(table)) == is_shown
    smd = table.frame.set_index("variable")["smd_before"]["load"]
    assert (f"{smd:.2f}" in str(table).split("load")[1].splitlines()[0]) == is_shown
    assert ("load" in [t.get_text() for t in table.plot().axes[0].get_yticklabels()]) == is_shown


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_one_persons_category_is_not_told(df, tmp_path):
    df["hiv"] = np.where(df["w"], None, np.resize(["Negative", "Positive"], 300))
    df.loc[df["w"].idxmax(), "hiv"] = "Positive"
    res = quick(df, "y ~ age + hiv | w", missing="impute")
    _, rows = report_rows(res, tmp_path)
    assert rows["hiv: Negative"][1] == rows["hiv: Positive"][1] == "*"
    assert "*" in str(res.balance()).split("hiv: Positive")[1].splitlines()[0]


def test_a_few_gaps_do_not_hide_a_weighted_share(df):
    df = df.assign(smokes=np.resize(["No", "Yes", "No"], 300), weight=np.resize([1, 2.5], 300))
    df.loc[df.index[df["w"] == 1][:3], "smokes"] = None
    res = quick(df, "y ~ age + smokes | w", missing="impute", weights="weight")
    report = BalanceReport(res._fit, masked=True)
    plain = BalanceReport(quick(df, "y ~ 1 | w", weights="weight")._fit, masked=True)
    rows = {row[0]: row[2] for row in report.content.tables[0].render(masked=True).rows}
    recorded = df[df["w"] == 1].dropna(subset="smokes")
    share = np.average(recorded["smokes"] == "Yes", weights=recorded["weight"])
    assert (rows["smokes: Yes"], rows["smokes: No"]) == (f"{share:.1%}", f"{1 - share:.1%}")
    assert rows["smokes: (missing)"] == "<5"
    assert "of those who have one" in " ".join(str(report).split())
    assert "those who have one" not in " ".join(f"{plain} {res.balance()}".split())


def test_coverage_has_no_mean_of_a_few(df):
    res = quick(df.assign(y=df["y"] > 7))
    report = res.coverage(by=np.where(df.index < 3, "tiny", "large"))
    lines = [line.split() for line in str(report).splitlines() if "tiny" in line]
    assert lines
    assert not [cell for line in lines for cell in line if "." in cell]


@pytest.mark.filterwarnings("ignore::cmcstats.OverlapWarning")
def test_the_report_masks_small_counts_and_their_complements(df, tmp_path):
    treated = np.flatnonzero(df["w"])
    df = df.assign(nearly_all=~df.index.isin(treated[10:12]))
    df.loc[treated[:3], "site"], df.loc[treated[-2:], "age"] = "Island", np.nan
    res = quick(df, "y ~ age + site + nearly_all | w")
    page, rows = report_rows(res, tmp_path)
    assert rows["site: Island"] == ["0 (0.0%)", "<5", "<5", "", ""]
    assert [" to " in rows[f"site: {s}"][1] for s in ("East", "North", "South")].count(True) == 1
    assert rows["nearly_all: 1"][1:3] == [f"{n - 6} to {n - 3}" for n in (len(treated), 300)]
    assert "Of 299 to 302 people in the data, we excluded <5 with no value for age" in page
    assert "3 (" in str(res.balance()).split("Island")[1].splitlines()[0]


def test_the_report_does_not_reveal_a_few_events(df, tmp_path):
    events = np.where(df["w"], df.index.isin(np.flatnonzero(df["w"])[:3]), df["y"] > 6.5)
    with pytest.warns(SmallSampleWarning, match="3 events"):
        res = quick(df.assign(y=events))
    _, rows = report_rows(res, tmp_path)
    assert rows["Events"] == ["*", "<5"]
    assert not {"Adjusted risk (95% CI)", "treated"} & rows.keys()
    assert len(rows["Risk ratio"]) == 2
    assert "Crude" in str(res.summary())


def test_no_other_figure_gives_away_a_few_lost_people(df, tmp_path):
    lost = [*df.index[df["w"] == 1][:3], *df.index[df["w"] == 0][:40]]
    res = quick(df.assign(y=(df["y"] > 7).astype(float).mask(df.index.isin(lost))))
    page, rows = report_rows(res, tmp_path)
    assert "%" not in "".join(rows["Events"])
    assert "events/n" not in page
    boxes = " ".join(text.get_text() for text in draw_flow(res._cohort, masked=True).axes[0].texts)
    assert re.findall(r"Outcome missing: (\S+)", boxes) == ["40", "<5"]
    assert re.search(r"With an outcome: \d+ to \d+", boxes)
