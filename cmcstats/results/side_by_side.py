"""Several fits' main results, together."""

from collections.abc import Mapping
from typing import Any

from cmcstats.data.study import TREATED
from cmcstats.errors import CMCError, check_alpha
from cmcstats.reports.analyses.side_by_side import SideBySideReport
from cmcstats.results.base import BaseResults
from cmcstats.results.population_results import PopulationResults

_MOST_FITS = 60


def summary_col(results: Mapping[str, Any], alpha: float = 0.05) -> SideBySideReport:
    """One table and forest plot across outcomes, horizons or sensitivity analyses.

    Parameters
    ----------
    results : dict
        Each row's name, and its fit. One of several arms gets a row for each against the control.
    alpha : float

    Returns
    -------
    Report
        `frame` has the adjusted means of `control` and `treated`, and their difference as
        `estimate`, `ci_lower`, `ci_upper` and `pvalue`. `ratio` is the marginal odds ratio, hazard
        ratio or ratio of means, as `measure` says.

    Examples
    --------
    >>> from cmcstats import cmc, datasets, summary_col
    >>> df = datasets.simulate("nie_wager_b", 400)
    >>> high, low = (cmc(f"I({y}) ~ x0 | w", df, estimator="linear") for y in ("y > 2", "y < 0"))
    >>> summary_col({"High": high, "Low": low}).frame["measure"].to_dict()
    {'High': 'odds ratio', 'Low': 'odds ratio'}
    """
    check_alpha(alpha)
    if not (isinstance(results, Mapping) and 0 < len(results) <= _MOST_FITS):
        raise CMCError(
            f"summary_col() takes a dict of 1 to {_MOST_FITS} fits, as in {{'Death': res}}."
        )
    fits = {}
    for name, each in results.items():
        if not isinstance(each, BaseResults | PopulationResults):
            raise CMCError(f"{name!r} is a {type(each).__name__}, and no fit that compares arms.")
        pairs = (each._weighted if isinstance(each, PopulationResults) else each)._pairs
        for fit in pairs:
            fits[f"{name}: {fit.outcome.arm_names[TREATED]}" if pairs[1:] else name] = fit
    return SideBySideReport(fits, alpha)
