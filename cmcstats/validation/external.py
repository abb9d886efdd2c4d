"""Judge a model on people who had no part in it."""

from typing import Any

from cmcstats.errors import check_alpha, read_preference
from cmcstats.model.view import ModelView
from cmcstats.validation.measures import Forecasts, Judged
from cmcstats.validation.report import Origin, ValidationReport
from cmcstats.validation.site import Site


def validated(
    view: ModelView,
    scale: str,
    origin: Origin,
    data: Any,
    prefer: str | None,
    alpha: float,
    confounders: str | None,
    design: dict[str, Any],
) -> ValidationReport:
    """A model on one of its scales, judged on new `data`."""
    check_alpha(alpha)
    sign = None if prefer is None else read_preference(prefer)
    site = Site.of(view, origin.inputs, origin.cohorts, data, confounders, design)
    forecasts = [Forecasts.of(view, covariates) for covariates in site.imputations()]
    judged = Judged(view, site.analyses[scale], forecasts, None)
    return ValidationReport(judged, origin, site.covariates, sign, alpha, site.cautions)
