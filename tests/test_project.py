"""The docs' examples run, the data are whole, and the stages import one way."""

import ast
import re
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

from cmcstats import datasets

ROOT = Path(__file__).parent.parent
STAGES = [
    "display",
    "data",
    "learners",
    "regressions",
    "nuisance",
    "effects",
    "censoring",
    "distributions",
    "heads",
    "estimation",
    "outcomes",
    "model",
    "fitting",
    "reports",
    "doses",
    "sharing",
    "validation",
    "results",
    "papers",
]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.scripts
@pytest.mark.parametrize(
    "page", [p for p in sorted(ROOT.glob("docs/*.md")) if blocks(p, "python")], ids=lambda p: p.name
)
@pytest.mark.filterwarnings("ignore::cmcstats.MissingDataWarning")
def test_examples_in_the_docs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(blocks(page, "python")), namespace)
    assert namespace["res"].nobs > 0


def test_the_readme_shows_its_script_and_what_that_prints(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, readme = (ROOT / "docs/example.py").read_text("utf-8"), ROOT / "README.md"
    assert blocks(readme, "python")[0] == script
    exec(script, {})
    # Last digits may differ between machines and versions of the libraries.
    printed, shown = capsys.readouterr().out, "".join(blocks(readme, "text"))
    assert re.sub(r"[-\d\s]", "", printed) == re.sub(r"[-\d\s]", "", shown)
    ours, theirs = (list(map(float, re.findall(r"-?\d+\.?\d*", text))) for text in (printed, shown))
    assert ours == pytest.approx(theirs, rel=0.03, abs=0.11)


def test_the_bundled_trial_has_its_known_difference():
    trial = datasets.load("thornton_hiv")
    assert trial.groupby("any")["got"].mean().diff()[1] == pytest.approx(0.4506, abs=1e-4)


@pytest.mark.parametrize("stage", STAGES)
def test_no_stage_imports_a_later_one(stage):
    source = "".join(path.read_text("utf-8") for path in (ROOT / "cmcstats" / stage).rglob("*.py"))
    imported = set(re.findall(r"^\s*from cmcstats\.(\w+)", source, re.MULTILINE))
    assert imported
    assert not imported & {*STAGES[STAGES.index(stage) + 1 :], "api"}


def imports_by_module(package):
    """The package's own modules that each one imports, in any block or function."""
    paths = {}
    for path in package.rglob("*.py"):
        parts = path.relative_to(package.parent).with_suffix("").parts
        paths[".".join(parts).removesuffix(".__init__")] = path
    imports = {}
    for module, path in paths.items():
        folder = ".".join(path.parent.relative_to(package.parent).parts)
        names = set()
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                source = resolve_name("." * node.level + (node.module or ""), folder)
                for alias in node.names:
                    inner = f"{source}.{alias.name}"
                    names.add(inner if inner in paths else source)
        imports[module] = names & paths.keys()
    return imports


def circle_of_imports(package):
    """The modules in one circle, or an empty list."""
    try:
        TopologicalSorter(imports_by_module(package)).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def test_no_files_import_each_other_in_a_circle():
    circle = circle_of_imports(ROOT / "cmcstats")
    assert not circle, " is imported by ".join(circle)


def test_a_circle_is_seen_through_type_checking_and_functions(tmp_path):
    package = tmp_path / "study"
    package.mkdir()
    (package / "a.py").write_text("from study import b")
    (package / "b.py").write_text("if TYPE_CHECKING:\n    from .c import Thing")
    (package / "c.py").write_text("import numpy")
    assert not circle_of_imports(package)
    (package / "c.py").write_text("def late():\n    import study.a")
    assert set(circle_of_imports(package)) == {"study.a", "study.b", "study.c"}
