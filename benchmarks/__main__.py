"""Run a study and print its tables as Markdown. A study that was interrupted resumes."""

import argparse
from pathlib import Path

from benchmarks.censored import censored, censored_averages
from benchmarks.cohorts import cohorts
from benchmarks.crowded import crowded
from benchmarks.decisions import decisions
from benchmarks.designs import designs
from benchmarks.doses import compliers, doses
from benchmarks.extrapolation import extrapolation
from benchmarks.inference import dependence, inference
from benchmarks.limited import limited
from benchmarks.person import person
from benchmarks.ratios import ratios
from benchmarks.replication import replication
from benchmarks.runner import Settings
from benchmarks.sharing import sharing
from benchmarks.sharpness import awkward, sharpness
from benchmarks.speed import speed
from benchmarks.speed_calls import speed_calls
from benchmarks.speed_ratios import speed_ratios
from benchmarks.validation import populations, updating, validation
from benchmarks.weak import bias, weak

STUDIES = {
    study.__name__: study
    for study in (
        sharpness,
        person,
        weak,
        bias,
        crowded,
        extrapolation,
        limited,
        censored,
        censored_averages,
        awkward,
        dependence,
        inference,
        designs,
        ratios,
        doses,
        compliers,
        decisions,
        sharing,
        validation,
        updating,
        populations,
        speed_ratios,
        speed_calls,
        speed,
        replication,
        cohorts,
    )
}


def main(arguments=None):
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:18} {study.__doc__}" for name, study in STUDIES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("study", choices=STUDIES)
    parser.add_argument("--data", type=Path, help="folder of the data sets that are not bundled")
    parser.add_argument("--runs", type=int, help="runs in each cell; the first paper used 100")
    parser.add_argument("--jobs", type=int, default=-1, help="as joblib's n_jobs")
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="cmcstats alone")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument(
        "--output",
        type=Path,
        default=Path(__file__).parent / ".cache",
        help="for pictures and finished runs, which are kept apart for each state of the code",
    )
    options = vars(parser.parse_args(arguments))
    STUDIES[options.pop("study")](Settings(**options))


if __name__ == "__main__":
    main()
