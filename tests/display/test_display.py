"""Printouts, exports, plots and the HTML report."""

import csv
import html
import io
import re
import shutil
import subprocess
import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell, new_notebook

from cmcstats import CMCError, compare
from tests.browser import add_script, chromium, needs_chromium
from tests.conftest import make_cohort, quick

AWKWARD = ["<b>", "a|b", "50%_$x$", "a,b", "=1+1", "[x]^~\\{", "\u03b1 ≥ µ", "$\\nope$"]
SPELLINGS = [
    *("Άνδρας", "Śląskie", "Hà Nội", "Thừa Thiên Huế", "Đắk Lắk", "Þórður", "Għawdex", "Timișoara"),
    *("SpO₂", "10⁹/L", "⅓ µg/m³ ± 2 °C", '«a» „b“ "c"', "Cafe\u0301"),
]
PLOTS = {
    "plot_distribution": (3,),
    "plot_intervals": (),
    "plot_coverage": (),
    "plot_effect": ("age",),
    "plot_overlap": (),
    "plot_diagnostics": (),
}


def printouts(res, by="site"):
    reports = [res.balance(), res.subgroups(by), res.heterogeneity(), res.sensitivity()]
    return [res.summary(), *reports, res.coverage(by=by), compare({"@fit": res})]


@pytest.fixture(scope="module")
def awkward():
    df = make_cohort(400)
    df = df.assign(site=np.resize(AWKWARD, 400), w=df["w"].map({0: "-old", 1: "<i>new"}))
    df = df.rename(columns={"y": "=y&$z_$", "site": "<script>|"})
    return quick(df, "`=y&$z_$` ~ age + `<script>|` | w", treated="<i>new")


def test_the_summary_fits_one_screen_and_says_what_matters(default_fit, binary_fit):
    for res, words in (
        (default_fit, ["90% prediction", "not a confidence"]),
        (binary_fit, ["risk ratio", "Events"]),
    ):
        text = res.summary(alpha=0.1).as_text()
        assert len(text.splitlines()) <= 40
        assert max(map(len, text.splitlines())) <= 80
        shared = [
            "90% confidence",
            "Crude",
            "independent noise",
            "seed 0",
            "rho = 0 (assumed)",
        ]
        assert all(word in " ".join(text.split()) for word in shared + words)
        ate = res.params["ATE"]
        assert (f"{100 * ate:.1f} points" if res is binary_fit else f"{ate:.3f}"[:4]) in text


def test_user_text_stays_text(awkward):
    for printout in printouts(awkward, "<script>|"):
        assert not re.search("<(b|i|script)>", printout.as_html() + printout.as_markdown())
        cells = [cell for row in csv.reader(io.StringIO(printout.as_csv())) for cell in row]
        assert not [c for c in cells if re.match(r"[=+@]|-(?![\d.]+$)", c)]
        for table in re.findall(r"(?:^\|.*\n)+", printout.as_markdown(), re.MULTILINE):
            assert len({len(re.findall(r"(?<!\\)\|", line)) for line in table.splitlines()}) == 1
    groups = awkward.subgroups("<script>|")
    for level in AWKWARD:
        assert level in groups.as_text()
        assert html.escape(level) in groups.as_html()
    assert "a,b" in [row[0] for row in csv.reader(io.StringIO(groups.as_csv())) if row]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(awkward, binary_fit, tmp_path):
    levels = [f"A rather long name for the diagnosis in place {i}" for i in range(70)]
    long = quick(make_cohort(400).assign(site=np.resize(levels, 400))).balance()
    spelt = quick(make_cohort(400).assign(site=np.resize(SPELLINGS, 400))).balance()
    assert spelt.as_latex().isascii()
    assert "% Needs" not in spelt.as_latex()
    body = "\n".join(
        p.as_latex()
        for p in [long, spelt, *printouts(awkward, "<script>|"), *printouts(binary_fit)]
    )
    source = f"\\documentclass{{article}}\\begin{{document}}\n{body}\n\\end{{document}}"
    (tmp_path / "tables.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "tables.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-1500:]
    assert "Overfull" not in run.stdout


@pytest.mark.parametrize(("level", "need"), [("София", "T2A"), ("東京", "XeLaTeX")])
def test_the_latex_names_what_it_needs(df, level, need):
    first = quick(df.replace({"site": {"East": level}})).balance().as_latex().splitlines()[0]
    assert first.startswith("% Needs")
    assert need in first


@pytest.mark.scripts
def test_a_notebook_shows_a_plot_once_and_pyplot_can_save_it(tmp_path):
    cells = [
        "import matplotlib.pyplot as plt\nfrom cmcstats import cmc, datasets\n"
        "res = cmc('y ~ x0 | w', datasets.simulate('nie_wager_b', 200), estimator='linear')",
        "res.plot_overlap()",
        "figure = res.plot_overlap()",
        "res.plot_overlap(); plt.savefig('saved.png')",
        "res.report('study.html')",
    ]
    notebook = new_notebook(cells=[new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [sum("image/png" in o.get("data", ()) for o in cell.outputs) for cell in notebook.cells]
    assert shown == [0, 1, 1, 1, 0]
    assert plt.imread(tmp_path / "saved.png")[..., :3].std() > 0.1


@pytest.mark.parametrize("kind", ["awkward", "binary_fit", "infinite"])
def test_every_plot_draws(request, df, kind):
    if kind == "infinite":
        res = quick(df.assign(w=df.index < 15), propensity=0.05)
    else:
        res = request.getfixturevalue(kind)
    by, settings = "<script>|" if kind == "awkward" else "site", dict(matplotlib.rcParams)
    figures = [getattr(res, name)(*arguments) for name, arguments in PLOTS.items()]
    figures += [res.plot_effect(by), *(report.plot() for report in printouts(res, by)[1:])]
    for figure in figures:
        figure.canvas.draw()
        assert all(ax.get_xlabel() and ax.has_data() for ax in figure.axes)
        assert np.isfinite(figure.axes[0].viewLim.bounds).all()
    assert dict(matplotlib.rcParams) == settings


def test_plots_draw_on_a_given_axes(clean):
    for name, arguments in PLOTS.items():
        figure, ax = plt.subplots()
        assert getattr(clean, name)(*arguments, ax=ax) is figure
    assert len(plt.get_fignums()) == len(PLOTS)


def test_a_persons_plot_shows_their_numbers(df):
    df = df.set_axis([f"p{i}" for i in df.index])
    res = quick(df, subset=df.index != "p0")
    for person, newdata in (("p7", None), (df.loc[["p7"]], df)):
        legend = res.plot_distribution(person).axes[0].get_legend_handles_labels()[1]
        assert f"P(effect > 0) = {1 - res.ecdf(0, newdata)['p7']:.2f}" in legend
    for person in ("p0", "nobody", df):
        with pytest.raises(CMCError):
            res.plot_distribution(person)


def test_the_report_tells_the_real_settings_and_holds_no_row(df, tmp_path):
    df = df.set_axis([f"SECRET{i}" for i in df.index])
    quick(df, learner="S", folds=3, rho=0.3, random_state=41, weights="age").report(
        tmp_path / "r.html"
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(
        text in page
        for text in ("S-learner", "3 folds", "be 0.3", "seed was 41", "weights from age")
    )
    assert "SECRET" not in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.scripts
@needs_chromium
def test_the_report_loads_in_a_browser(awkward, tmp_path):
    path = tmp_path / "study.html"
    awkward.report(path)
    probe = """onload = () => document.title = ['table', 'img', 'script'].map(tag =>
        [...document.querySelectorAll(tag)].filter(
            e => tag == 'script' || (e.naturalWidth ?? e.offsetHeight) > 0).length)"""
    add_script(path, probe)
    page = chromium(path, "dump-dom")
    assert f"<title>{page.count('<table>')},{page.count('<img')},1</title>" in page
    assert page.count("<table>") >= 15
    assert page.count("<img") >= 6


def test_importing_the_package_does_not_import_matplotlib():
    code = "import sys, cmcstats; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_arm_that_starts_with_an_underscore_keeps_its_legend(df):
    res = quick(df.assign(w=df["w"].map({0: "_old", 1: "new"})), treated="new")
    assert any("_old" in text for text in res.plot_overlap().axes[0].get_legend_handles_labels()[1])
