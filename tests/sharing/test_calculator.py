"""The calculator, in Chromium: its numbers are Python's, and its fields never leave a stale one."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest

from cmcstats import load
from tests.browser import add_script, chromium, needs_chromium
from tests.conftest import quick
from tests.data.test_encoding import COVARIATES, TERMS
from tests.sharing.cases import FITS, NEW, frozen

pytestmark = [
    pytest.mark.scripts,
    needs_chromium,
    pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning"),
]
# It types through the browser's own editing, and reads the page as it then stands.
PROBE = """
function enter(person) {
  for (const field of document.querySelectorAll("input, select")) {
    if (!Object.hasOwn(person, field.name)) continue;
    const text = String(person[field.name] ?? "?");
    field.focus();
    if (field.tagName === "SELECT") {
      field.value = text;
      field.dispatchEvent(new Event("change", { bubbles: true }));
    } else {
      field.select();
      document.execCommand(text ? "insertText" : "delete", false, text);
    }
  }
  const texts = (query) => [...document.querySelectorAll(query)].map((each) => each.textContent);
  return { messages: texts(".message"), figures: texts(".arm strong"), labels: texts("label"),
    sentences: texts(".difference"), warnings: texts(".warning"), drawn: texts("svg").length,
    tags: texts("script, img, b").length };
}
const found = { predicted: ASKED.map(cmcstats.predict), pages: TYPED.map(enter) };
found.stored = localStorage.length + sessionStorage.length + document.cookie.length;
found.requests = performance.getEntriesByType("resource").length;
document.body.textContent = JSON.stringify(found);
"""


def records(people):
    rows = people.astype(object).where(people.notna(), None).to_dict("records")
    return json.dumps(rows).replace("<", r"\u003c")


def in_browser(model, folder, asked, typed, **options):
    path = folder / "page.html"
    model.calculator(path, prefer="lower", **options)
    add_script(path, PROBE.replace("ASKED", records(asked)).replace("TYPED", records(typed)))
    [body] = re.findall(r"<body>(\{.*\})\s*</body>", chromium(path, "dump-dom"), re.DOTALL)
    return json.loads(html.unescape(body))


def in_python(model, people):
    prediction = model.get_prediction(people)
    return np.column_stack([prediction._forecast.means, prediction.mean(), prediction.conf_int()])


def as_array(predicted):
    return pd.DataFrame(predicted)[["control", "treated", "difference", "lower", "upper"]]


@pytest.mark.parametrize("kind", [*FITS, "time", "contrast"])
def test_it_gives_pythons_numbers_and_words(kind, tmp_path):
    if kind == "time":
        model = frozen("censored").with_scale("time")
    else:
        model = frozen("competing").contrast("low", "high") if kind == "contrast" else frozen(kind)
    typed = NEW[NEW[["a", "b"]].abs().max(axis=1) < 2.3][:12]
    found = in_browser(model, tmp_path, NEW, typed)
    assert found["stored"] == found["requests"] == 0
    assert all(len(page["figures"]) == len(model.levels) for page in found["pages"])
    assert all(page["drawn"] for page in found["pages"])
    if len(model.levels) > 2:
        for arm in model.levels[1:]:
            ours = as_array([person[arm] for person in found["predicted"]])
            np.testing.assert_allclose(ours, in_python(model.contrast(arm), NEW), 0, 1e-6)
        return
    np.testing.assert_allclose(as_array(found["predicted"]), in_python(model, NEW), 0, 1e-6)
    for (_, person), page in zip(typed.iterrows(), found["pages"], strict=True):
        lead = model.explain(person, "lower").lead
        [sentences] = page["sentences"]
        assert any(line.startswith(sentences) for line in lead)
        assert all(f" {figure} with " in " ".join(lead) for figure in page["figures"])
        assert page["warnings"] == [line for line in lead if line.startswith("Take care")]


def test_every_kind_of_term_is_computed_as_in_python(tmp_path):
    people = COVARIATES.assign(y=np.random.default_rng(5).standard_normal(len(COVARIATES)))
    people["w"] = people.index % 2
    quick(people, f"y ~ {' + '.join(TERMS)} | w").save(tmp_path / "model.json")
    model = load(tmp_path / "model.json")
    new = COVARIATES.assign(a=COVARIATES["a"] * 1.01)[:50]
    found = in_browser(model, tmp_path, new, new[:0])
    np.testing.assert_allclose(as_array(found["predicted"]), in_python(model, new), 0, 1e-6)


def test_a_bad_value_gets_a_message_and_no_number_and_labels_stay_text(df, tmp_path):
    attack = "</script><b>&amp;{{ 7*7 }}<img src=x>"
    df = df.rename(columns={"age": "submit"}).replace({"site": {"North": attack}})
    df["w"] = df["w"].map({0: "<b>none", 1: attack})
    labels = {"submit": attack, "y": attack}
    res = quick(df, "y ~ submit + site | w", treated=attack, labels=labels)
    wrong = {
        "": "Enter a number.",
        "55,5": "Use a point",
        "55 years": "no units",
        "?": "Enter a number",
        "-55": "cannot be negative",
        "999": "Far outside",
    }
    ages = [age for typed in wrong for age in ("55", typed)] + [" 82 "]
    typed = pd.DataFrame({"submit": ages, "site": attack})
    *pages, unusual = in_browser(res, tmp_path, typed[:0], typed, title=attack)["pages"]
    for good, bad, message in zip(pages[::2], pages[1::2], wrong.values(), strict=True):
        assert (good["messages"], len(good["figures"])) == (["", ""], 2)
        assert message in bad["messages"][0]
        assert bad["figures"] + bad["sentences"] + [bad["drawn"]] == [0]
    assert "Unusual" in unusual["messages"][0]
    assert "Take care" in unusual["warnings"][0]
    assert attack in unusual["sentences"][0]
    # The page's own script, and the probe.
    assert (unusual["labels"], unusual["tags"]) == ([attack, "site"], 2)


def test_it_prints_on_one_page(tmp_path):
    path = tmp_path / "page.html"
    frozen("competing").calculator(path, prefer="lower")
    add_script(
        path,
        """document.querySelectorAll("input").forEach((field) => (field.value = "0.5"));
        dispatchEvent(new Event("input"));""",
    )
    chromium(path, f"print-to-pdf={tmp_path / 'page.pdf'}")
    assert re.findall(rb"/Count (\d+)", (tmp_path / "page.pdf").read_bytes())[0] == b"1"
