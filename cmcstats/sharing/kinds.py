"""The kinds of part that a file may hold. Loading builds these, and nothing else.

The names here, and the classes' fields, are the stored format. `docs/format.md` lists them, and
files of every released format are frozen in the tests. So a change needs a migration.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from cmcstats import functions
from cmcstats.censoring.extrapolation import ShortFollowUp
from cmcstats.data.encoding import encoder, nodes
from cmcstats.data.naming import Names
from cmcstats.data.read.codes import CodeGuard, ValueRange
from cmcstats.data.read.reader import Reader
from cmcstats.data.read.responses import Response
from cmcstats.data.read.surv import Surv
from cmcstats.data.support import Support
from cmcstats.distributions.scores import Scores
from cmcstats.effects.candidates import Features
from cmcstats.effects.effect_step import EffectPosterior
from cmcstats.effects.indices import Indexer
from cmcstats.effects.variation import Variation
from cmcstats.estimation.estimates import Estimate
from cmcstats.heads.cells.system import GridSystem
from cmcstats.heads.cells.tables import GridTables, Recalibrated
from cmcstats.heads.hazard.risk_curves import Incidence, RiskCurves
from cmcstats.heads.hazard.systems import RiskSystem, TimeSystem
from cmcstats.heads.location_scale.arm_tables import ArmTables
from cmcstats.heads.location_scale.binary import BinarySystem
from cmcstats.heads.location_scale.continuous import ContinuousSystem
from cmcstats.heads.location_scale.effect_tables import Convolution, EffectTable
from cmcstats.heads.location_scale.location import Location
from cmcstats.heads.location_scale.noise import Spread, Spreads
from cmcstats.heads.system import ByRho
from cmcstats.learners.members.additive import Basis, Regression, Together
from cmcstats.learners.members.kernel import KernelRegression
from cmcstats.learners.members.tree_arrays import Trees
from cmcstats.learners.scaling import Rescaled, Scaler
from cmcstats.links import IDENTITY, LOGIT, Link, Logit
from cmcstats.model.case_mix import CaseMix
from cmcstats.model.forecaster import Between, Forecaster
from cmcstats.model.pair_model import PairModel
from cmcstats.model.uncertainty import Uncertainty
from cmcstats.model.view import ModelView
from cmcstats.nuisance.arms import AtArm, WithEffects
from cmcstats.nuisance.auto import Blended
from cmcstats.nuisance.overlap import ArmOverlap, Overlap
from cmcstats.nuisance.propensity import Tilt, Tilted
from cmcstats.outcomes.binary import Binary
from cmcstats.outcomes.censored import Endpoint, Risk, TimeFree
from cmcstats.outcomes.limited import Gridded, Limited, Ordered
from cmcstats.regressions.cell_model import CellModel, Form
from cmcstats.regressions.grid import Grid
from cmcstats.regressions.hazard import Hazard
from cmcstats.regressions.ordinal import Ordinal
from cmcstats.regressions.timeline import Timeline
from cmcstats.sharing.saved import Card, Gap, Levels, Numbers, SavedModel


@dataclass(frozen=True)
class Kind:
    """Parts of one class. The `fields` are attributes of a part, and the arguments of `build`."""

    name: str
    cls: type
    fields: tuple[str, ...]
    build: Callable[..., Any]


def _plain(*classes: type) -> list[Kind]:
    """Dataclasses, stored under their own names."""
    return [
        Kind(cls.__name__, cls, tuple(f.name for f in fields(cls) if f.name[0] != "_"), cls)
        for cls in classes
    ]


_MODEL = _plain(SavedModel, Card, Numbers, Levels, Gap, ModelView, PairModel, CaseMix, Names)
_OUTCOMES = _plain(Limited, Gridded, Ordered, Binary, Risk, TimeFree, Endpoint, Support, Grid)
_READING = [
    *_plain(Reader, Response, Surv, CodeGuard, ValueRange, encoder.Computed),
    *_plain(encoder.Encoder, encoder.Input, encoder.Term, encoder.Factor, encoder.Coding),
    *_plain(nodes.Column, nodes.Number, nodes.Operation),
    *_plain(nodes.Lookup, nodes.Recode, nodes.Piecewise),
    Kind("Categories", pd.CategoricalDtype, ("categories", "ordered"), pd.CategoricalDtype),
]
_FUNCTIONS = [
    *_plain(functions.Affine, functions.Clip, functions.Interpolate, functions.Standard),
    *_plain(functions.Constant, functions.Mean, functions.Repeated, functions.Columns),
    *_plain(functions.Transformed, functions.Layered, Rescaled, Scaler),
    *_plain(Basis, Regression, Together, KernelRegression, Trees),
    *_plain(Tilted, Tilt, AtArm, WithEffects, Blended, EffectPosterior, Features),
    Kind("Identity", Link, (), lambda: IDENTITY),
    Kind("Logit", Logit, (), lambda: LOGIT),
]
_FORECASTS = [
    *_plain(Forecaster, Between, Indexer, Overlap, ArmOverlap, ShortFollowUp, Spreads, Spread),
    *_plain(Location, GridTables, Recalibrated, CellModel, Form, Ordinal),
    *_plain(RiskCurves, Incidence, Hazard, Timeline),
]
_DISTRIBUTIONS = [
    *_plain(ContinuousSystem, BinarySystem, GridSystem, RiskSystem, TimeSystem),
    *_plain(ArmTables, EffectTable, Convolution, Uncertainty, Estimate, Variation),
    Kind("Scores", Scores, ("knots", "total", "new_share", "n_scores"), Scores.through),
    Kind("ByRho", ByRho, ("tables",), ByRho.filled),
]
KINDS = [*_MODEL, *_OUTCOMES, *_READING, *_FUNCTIONS, *_FORECASTS, *_DISTRIBUTIONS]
BY_NAME = {kind.name: kind for kind in KINDS}
BY_CLASS = {kind.cls: kind for kind in KINDS}
