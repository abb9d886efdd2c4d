# The public names. `__init__.py` reads this file.
from . import datasets
from .api import CMC, cmc, conformal_meta, weighted_conformal
from .display.tables import Report, Summary
from .errors import (
    CMCError,
    CMCWarning,
    MissingDataWarning,
    OverlapWarning,
    SmallSampleWarning,
)
from .papers.results import MetaResults, WeightedResults
from .results.arms_results import ArmsResults
from .results.censored_results import CensoredArmsResults, CensoredResults
from .results.cmc_results import CMCResults
from .results.compare import compare
from .results.dose_results import DosePrediction, DoseResults
from .results.fitted_model import FittedModel, load
from .results.population_results import PopulationResults
from .results.prediction import Prediction
from .results.side_by_side import summary_col
from .validation.report import ValidationReport

__version__: str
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
