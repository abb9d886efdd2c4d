"""Run seeded tasks in parallel, keeping each result so that a study can resume."""

import hashlib
import json
import re
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from joblib import Parallel, delayed
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from tqdm import tqdm

import cmcstats
from cmcstats import CMCWarning, cmc
from cmcstats.reports.paper.methods import versions

# For the studies of thousands of fits. `designs` and `cohorts` measure what repeats change.
fit_once = partial(cmc, repeats=1)


@dataclass(frozen=True)
class Settings:
    """`quick` shrinks a study until it only shows that it runs."""

    output: Path
    data: Path | None = None
    runs: int | None = None
    jobs: int = -1
    quick: bool = False
    peers: bool = True

    def seeds(self, usual):
        return range(self.runs or (1 if self.quick else usual))


def code_key(folders=(Path(cmcstats.__file__).parent, Path(__file__).parent)):
    """Changes with the package, the studies and the libraries, so that nothing stale resumes."""
    digest = hashlib.sha256(versions().encode())
    for path in sorted(path for folder in folders for path in folder.rglob("*.py")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:12]


def run_tasks(settings, function, tasks):
    """Each task is a dict of arguments, for which `function(settings, **task)` gives records."""
    folder = (
        settings.output / code_key() / ("quick" if settings.quick else "full") / function.__name__
    )
    folder.mkdir(parents=True, exist_ok=True)
    paths = [
        folder / (re.sub(r"[^\w.-]+", "_", " ".join(map(str, t.values()))) + ".json") for t in tasks
    ]
    calls = [
        delayed(_run)(function, settings, task, path)
        for task, path in zip(tasks, paths, strict=True)
        if not path.exists()
    ]
    finished = Parallel(settings.jobs, return_as="generator_unordered")(calls)
    for _ in tqdm(finished, function.__name__, len(tasks), initial=len(tasks) - len(calls)):
        pass
    return pd.DataFrame([record for path in paths for record in json.loads(path.read_text())])


def _run(function, settings, task, path):
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", CMCWarning)
        records = [task | record for record in function(settings, **task)]
    # A rename is atomic, so an interruption leaves no half-written result.
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(records))
    draft.replace(path)


def show(title, table):
    """Print a table of text as Markdown."""
    table = table.astype(object).fillna("").reset_index()
    body = tabulate(table.to_numpy(), list(table), "pipe", disable_numparse=True)
    print(f"\n### {title}\n\n{body}")


def with_error(values, digits):
    """A mean with its Monte Carlo standard error."""
    error = f" ± {values.sem():.{digits}f}" if values.count() > 1 else ""
    return f"{values.mean():.{digits}f}{error}"


def show_averages(title, results, by):
    """Print how an estimate fares against the `truth`, beside a plain `regression`."""
    results = results.assign(
        error=results["estimate"] - results["truth"],
        covers=results["truth"].between(results["ci_lower"], results["ci_upper"]),
        regression=results["regression"] - results["truth"],
    )
    runs = results.groupby(by, sort=False)
    table = pd.DataFrame(
        {
            "cover": runs["covers"].mean(),
            "bias": runs["error"].mean(),
            "SD": runs["error"].std(),
            "mean SE": runs["std_err"].mean(),
            "regression's bias": runs["regression"].mean(),
            "its SD": runs["regression"].std(),
        }
    )
    table = table.map("{:z.3f}".format, na_action="ignore")
    table.insert(0, "runs", runs.size().astype(str))
    show(title, table)
