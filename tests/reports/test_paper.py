"""The report's shape, its methods, benefit by risk, and several fits side by side."""

import datetime
import html
import re
import warnings
from functools import cache

import docx
import numpy as np
import pytest
from matplotlib.font_manager import fontManager, get_font

from cmcstats import CMCError, summary_col
from cmcstats.data.naming import Names
from cmcstats.display.forest import _view
from tests.conftest import make_cohort, quick
from tests.sharing import cases as kinds

pytestmark = pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")


def flat(printout):
    return " ".join(str(printout).split())


def written(res, folder, **options):
    """The text of the paper, and that of the supplement."""
    res.report(folder / "r.html", **options)
    page = re.sub(r"(?s)<style>.*?</style>|<img[^>]*>", "", (folder / "r.html").read_text("utf-8"))
    parts = page.split("<h2>Supplement</h2>")
    return [flat(html.unescape(re.sub(r"<[^>]+>", " ", part))) for part in parts]


@cache
def trial():
    people = make_cohort(800).assign(w=np.arange(800) % 2)
    people["y"] = 1 * (people["y"] - 1.5 * people["w"] > 7)
    return quick(people, propensity=None, trial=True, labels={"y": "Stroke", "age": "Age"})


@pytest.mark.usefixtures("no_pictures")
@pytest.mark.parametrize("kind", ["event", "censored", "competing", "ordered"])
def test_a_paper_is_short_and_cites_what_it_lists(kind, tmp_path):
    res = kinds.fitted(kind)
    paper, supplement = written(res, tmp_path, subgroups=["site"], prefer="lower")
    assert 3 <= len(re.findall(r"Table \d+\. ", paper)) <= 5
    assert 3 <= len(re.findall(r"Figure \d+\. ", paper)) <= 4
    assert not re.search(r"\b(rho|RATE|projection|nominal|nan)\b", paper)
    assert "rho = 0 (assumed)" in supplement
    body, references = paper.split(" References ")
    cited = list(dict.fromkeys(map(int, re.findall(r"\[(\d+)\]", body + supplement))))
    assert cited == list(map(int, re.findall(r"(?:^| )(\d+)\. [A-Z]", references)))
    assert references.startswith("1. Robins")
    assert ("computed the E-value" in body) == ("The E-value was" in body)
    for sentence in (
        written(res, tmp_path)[0].split(" Methods ")[1].split(" Results ")[0].split(". ")
    ):
        assert sentence in flat(res.methods_text())


def test_a_trials_paper_gives_the_numbers_that_reviewers_ask_for(tmp_path):
    res = trial()
    paper, supplement = written(res, tmp_path, title="A <b> trial", prefer="lower", threshold=0.02)
    assert paper.startswith("A <b> trial")
    assert not re.search(r"\bAT[TCE]\b|nominal|E-value", paper + supplement)
    assert "Calibration of the risks" in supplement
    difference, (lower, upper) = res.params["ATE"], res.conf_int().loc["ATE"]
    assert f"{100 * difference:.1f} points (95% CI {100 * lower:.1f} to {100 * upper:.1f})" in paper
    assert f"for one fewer event was {np.ceil(-1 / difference):.0f} (" in paper
    for _, row in res.odds_ratio().iterrows():
        assert "{:.2f} ({:.2f} to {:.2f})".format(*row) in paper
    assert "risk of stroke was" in paper
    assert "must gain over 2 points" in paper
    with pytest.raises(CMCError, match="needs prefer="):
        res.report(tmp_path / "r.html", threshold=0.02)


@pytest.mark.usefixtures("no_pictures")
def test_a_cohort_has_person_time_and_each_reason_for_exclusion(tmp_path):
    people = kinds.people(600, 3).rename(columns={"time": "months"})
    people.loc[:19, "a"], people.loc[10:39, "b"] = np.nan, np.nan
    res = quick(
        people,
        "Surv(months, cause > 0) ~ a + b | arm",
        horizon=1.5,
        treated="high",
        control="none",
        subset=people["stage"] < 4,
    )
    paper, _ = written(res, tmp_path)
    eligible = people.query("stage < 4")
    compared = eligible.query("arm != 'low'")
    kept = compared.dropna(subset=["a", "b"])
    assert f"{600 - len(eligible)} outside the inclusion criteria (stage)" in paper
    assert f"{len(eligible) - len(compared)} in another arm (low)" in paper
    assert f"{compared['b'].isna().sum()} with no value for b" in paper
    assert f"We analysed the other {len(kept)} " in paper
    years = kept["months"].clip(upper=1.5).groupby(kept["arm"]).sum() / 12
    events = ((kept["cause"] > 0) & (kept["months"] <= 1.5)).groupby(kept["arm"]).sum()
    rates = 1000 * events / years
    assert f"Rate per 1000 person-years {rates['none']:.0f} {rates['high']:.0f}" in paper


def test_table_1_has_an_overall_column(df):
    table = quick(df).balance().tables[0]
    column = {row[0]: row[table.header.index("Overall")] for row in table.rows}
    assert column["age"] == f"{df['age'].mean():.1f} ({df['age'].std():.1f})"
    east = df["site"] == "East"
    assert column["site: East"] == f"{east.sum()} ({east.mean():.1%})"


def test_benefit_by_risk_in_any_number_of_parts():
    res = trial()
    report = res.subgroups("baseline_risk", parts=3)
    assert report.frame["n"].between(260, 272).tolist() == [True] * 3
    assert report.frame["predicted"].is_monotonic_increasing
    assert "continuous interaction" in flat(report)
    assert len(report.plot().axes) == 4
    assert "Baseline risk (%)" in res.plot_effect("baseline_risk").axes[0].get_xlabel()
    assert len(res.subgroups(["age", "site"], parts=2).frame) == 5
    with pytest.raises(CMCError, match="parts= cuts a number"):
        res.subgroups("site", parts=2)


def test_a_forest_names_its_sides_and_is_not_squashed():
    figure = trial().subgroups(["site"]).plot(sign=-1)
    texts = [
        flat(text.get_text()) for text in figure.findobj(lambda part: hasattr(part, "get_text"))
    ]
    assert texts.count("\u2190 Favours w = 1") == texts.count("Favours w = 0 \u2192") == 2
    rows = np.array([[-1, -2, 0], [-1.5, -2.5, -0.5], [-1, -1.5, -0.5], [3, -60, 66]])
    low, high = _view(rows)
    assert -7 < low < -2.5
    assert 0 < high < 5


def test_fits_stand_side_by_side(clean):
    fits = {"Stroke": trial(), "Score": clean, "Death": kinds.fitted("censored")}
    report = summary_col(fits)
    assert report.frame["estimate"].to_dict() == {k: res.params["ATE"] for k, res in fits.items()}
    assert report.frame["ratio"]["Death"] == fits["Death"].hazard_ratio()["estimate"]["marginal"]
    assert re.search(r"Stroke .* points OR .* Death .* points HR", flat(report))
    assert len(report.plot().axes[0].child_axes) == 2
    assert list(summary_col({"Y": kinds.fitted("arms")}).frame.index) == ["Y: high", "Y: low"]
    with pytest.raises(CMCError, match="takes a dict"):
        summary_col([clean])


@pytest.mark.parametrize("kind", sorted(kinds.FITS.keys() - {"stand-in"}))
def test_every_summary_fits_one_screen(kind):
    for res in kinds.fitted(kind), *kinds.views(kinds.fitted(kind))[:2]:
        lines = str(res.summary()).splitlines()
        assert len(lines) <= 40
        assert max(map(len, lines)) <= 80


def test_labels_take_lower_case_within_a_sentence():
    given = [
        "Age (years)",
        "BMI",
        "HbA1c",
        "Killip class",
        "Well-being",
        "Vitamin D",
        "C statistic",
    ]
    names = Names({label: label for label in given})
    lowered = ["age (years)", *given[1:4], "well-being", "vitamin D", "C statistic"]
    assert list(map(names.in_sentence, given)) == lowered
    assert Names({"a": "age", "b": "Bristol scale"}).in_sentence("b") == "Bristol scale"


def test_the_word_file_has_its_date_and_alt_text(clean, tmp_path):
    clean.report(tmp_path / "study.docx")
    file = docx.Document(tmp_path / "study.docx")
    age = datetime.datetime.now(datetime.UTC) - file.core_properties.created
    assert age < datetime.timedelta(days=1)
    assert all(
        shape._inline.docPr.get("descr").startswith("Figure") for shape in file.inline_shapes
    )


def test_a_label_in_another_script_gets_a_font_that_has_it(df):
    # Of the fonts that come with matplotlib, only STIX has this.
    letter = "\u2a0c\u210a"
    assert any(get_font(font.fname).get_char_index(0x210A) for font in fontManager.ttflist)
    with warnings.catch_warnings(action="error"):
        quick(df, labels={"age": letter}).balance().plot().canvas.draw()
