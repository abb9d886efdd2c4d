"""Files of every released format open, and give the answers that they gave then."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from cmcstats import load
from cmcstats.sharing.kinds import BY_NAME, KINDS
from tests.sharing.cases import FROZEN, answers
from tests.test_project import ROOT

FILES = sorted(FROZEN.glob("*.json"))
pytestmark = pytest.mark.filterwarnings("ignore::cmcstats.CMCWarning")


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_it_gives_its_answers(path):
    found = answers(load(path), pd.read_csv(FROZEN / "people.csv"))
    np.testing.assert_allclose(found, np.loadtxt(path.with_suffix(".txt")), 1e-7, 1e-7)


def test_every_kind_of_part_is_frozen_somewhere():
    parts = [part for path in FILES for part in json.loads(path.read_text())["parts"]]
    assert {part["kind"] for part in parts} == set(BY_NAME)


def test_the_docs_list_every_kind_with_its_fields():
    rows = re.findall(
        r"^\| `([A-Z]\w+)` \| ([\w, ]*) \|", (ROOT / "docs/format.md").read_text(), re.M
    )
    assert dict(rows) == {kind.name: ", ".join(kind.fields) for kind in KINDS}


@pytest.mark.scripts
def test_a_model_loads_answers_and_makes_its_calculator_without_scikit_learn(tmp_path):
    code = f"""
import sys
sys.modules["sklearn"] = sys.modules["statsmodels"] = None
import cmcstats
for path in {list(map(str, FILES))!r}:
    model = cmcstats.load(path)
    person = dict(a=0.5, b=0.1, gappy=0.1, site="East", stage=2)
    pair = model.contrast("low") if len(model.levels) > 2 else model
    print(model.summary(), pair.explain(person))
    model.calculator("page.html", prefer="lower")
"""
    code = f"import sys; sys.path.insert(0, {str(ROOT)!r})\n{code}"
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert done.stdout.count(b"Model card") == len(FILES), done.stderr.decode()
