"""Calibrated predictive distributions of individual treatment effects, from one formula."""

from importlib.metadata import version

from cmcstats import datasets
from cmcstats.api import CMC, cmc, conformal_meta, weighted_conformal
from cmcstats.display.tables import Report, Summary
from cmcstats.errors import (
    CMCError,
    CMCWarning,
    MissingDataWarning,
    OverlapWarning,
    SmallSampleWarning,
)
from cmcstats.papers.results import MetaResults, WeightedResults
from cmcstats.results.arms_results import ArmsResults
from cmcstats.results.censored_results import CensoredArmsResults, CensoredResults
from cmcstats.results.cmc_results import CMCResults
from cmcstats.results.compare import compare
from cmcstats.results.dose_results import DosePrediction, DoseResults
from cmcstats.results.fitted_model import FittedModel, load
from cmcstats.results.population_results import PopulationResults
from cmcstats.results.prediction import Prediction
from cmcstats.results.side_by_side import summary_col
from cmcstats.validation.report import ValidationReport

__version__ = version("cmcstats")
__all__ = [
    "CMC",
    "ArmsResults",
    "CMCError",
    "CMCResults",
    "CMCWarning",
    "CensoredArmsResults",
    "CensoredResults",
    "DosePrediction",
    "DoseResults",
    "FittedModel",
    "MetaResults",
    "MissingDataWarning",
    "OverlapWarning",
    "PopulationResults",
    "Prediction",
    "Report",
    "SmallSampleWarning",
    "Summary",
    "ValidationReport",
    "WeightedResults",
    "cmc",
    "compare",
    "conformal_meta",
    "datasets",
    "load",
    "summary_col",
    "weighted_conformal",
]
