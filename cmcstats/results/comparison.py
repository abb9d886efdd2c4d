"""Several fits, side by side."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.analyses.comparison import score_checks
from cmcstats.display.reports.predictions import comparison_report
from cmcstats.display.reports.report import Report
from cmcstats.errors import CMCError
from cmcstats.inputs.checks import check_alpha
from cmcstats.results.base import Results
from cmcstats.results.evidence import Evidence


def compare(
    fits: Mapping[str, Results], newdata: Any = None, truth: Any = None, alpha: float = 0.1
) -> Report:
    """Set fits of one outcome and contrast side by side.

    Parameters
    ----------
    fits : dict
        Names, and results of `cmc`, `conformal_meta` or `weighted_conformal`.
    newdata : DataFrame, optional
        By default, each fit's own people, held out.
    truth : str or Series, optional
        True individual effects. Without them, the fits are compared on observed outcomes.
    alpha : float

    Returns
    -------
    Report
        `frame` has a row for each fit, with `coverage` and its interval, the mean `width`, the
        `rmse` of the expected value, the `crps` where the fit gives a distribution, and `n`. With
        no `truth` these are for the outcomes, and `effect_width` is added.

    Examples
    --------
    >>> from cmcstats import cmc, compare, datasets
    >>> df, new = (datasets.simulate("nie_wager_b", 300, random_state=seed) for seed in (0, 1))
    >>> fits = {kind: cmc("y ~ x0 + x1 | w", df, kind, estimator="linear") for kind in "TS"}
    >>> list(compare(fits, new, truth="ite").frame.index)
    ['T', 'S']
    """
    check_alpha(alpha)
    if not (
        isinstance(fits, Mapping) and fits and all(isinstance(f, Results) for f in fits.values())
    ):
        raise CMCError("fits must be a dict of names and results, such as {'T': cmc(...)}.")
    if len({fit._names for fit in fits.values()}) > 1:
        described = "; ".join(
            f"{k}: {f._names.outcome}, {f._names.contrast}" for k, f in fits.items()
        )
        raise CMCError(f"The fits must share their outcome and contrast, unlike {described}.")
    rows = {name: _score(fit, newdata, truth, alpha) for name, fit in fits.items()}
    frame = pd.DataFrame.from_dict(rows, orient="index").rename_axis("fit")
    names = next(iter(fits.values()))._names
    return comparison_report(frame, names, alpha, has_truth=truth is not None)


def _score(fit: Results, newdata: Any, truth: Any, alpha: float) -> dict[str, float]:
    evidence = Evidence.of(fit._cohort, newdata)
    sampling = evidence.sampling()
    values = np.zeros(len(sampling.weights)) if truth is None else evidence.truth(truth)
    effect = fit._effect_check(evidence.frame, values)
    if not (n := sampling.usable(effect).sum()):
        raise CMCError("No row is complete enough to compare. Look for missing values in newdata.")
    if truth is not None:
        return score_checks([effect], alpha, sampling) | {"n": n}
    outcomes = fit._outcome_checks(evidence.frame) if evidence.has_outcomes else []
    scores = score_checks([check for check in outcomes if check.mean is not None], alpha, sampling)
    width = score_checks([replace(effect, invert=None)], alpha, sampling)["width"]
    return scores | {"effect_width": width, "n": n}
