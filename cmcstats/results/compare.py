"""Several fits, side by side."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cmcstats.errors import CMCError, check_alpha
from cmcstats.reports.analyses.comparison import ComparisonReport, score_checks
from cmcstats.reports.kinds import presenter_for
from cmcstats.results.base import Results
from cmcstats.results.checked_people import CheckedPeople


def compare(
    fits: Mapping[str, Results], newdata: Any = None, truth: Any = None, alpha: float = 0.1
) -> ComparisonReport:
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
    given = list(fits.values()) if isinstance(fits, Mapping) else []
    if not given or not all(isinstance(results, Results) for results in given):
        raise CMCError(
            "fits must be a dict of names and results, such as {'T': cmc(...)}. For several "
            "arms, give a contrast()."
        )
    outcomes = {name: results._fit.outcome for name, results in fits.items()}
    subjects = {
        name: f"{outcome.name}, {presenter_for(outcome).contrast}"
        for name, outcome in outcomes.items()
    }
    if len(set(subjects.values())) > 1:
        described = "; ".join(f"{name}: {subject}" for name, subject in subjects.items())
        raise CMCError(f"The fits must share their outcome and contrast, unlike {described}.")
    scores = {name: _score(results, newdata, truth, alpha) for name, results in fits.items()}
    return ComparisonReport(next(iter(outcomes.values())).name, scores, alpha)


def _score(fit: Results, newdata: Any, truth: Any, alpha: float) -> dict[str, float]:
    people = CheckedPeople.of(fit._cohort, newdata)
    sampling = people.sampling()
    values = np.zeros(sampling.n_people) if truth is None else people.truth(truth)
    effect = fit._effect_check(people.frame, values)
    if not (n := effect.usable(sampling).sum()):
        raise CMCError("No row is complete enough to compare. Look for missing values in newdata.")
    if truth is not None:
        return score_checks([effect], alpha, sampling) | {"n": n}
    outcomes = fit._outcome_checks(people.frame) if people.has_outcomes else []
    scores = score_checks([check for check in outcomes if check.mean is not None], alpha, sampling)
    width = score_checks([replace(effect, distribution=None)], alpha, sampling)["width"]
    return scores | {"effect_width": width, "n": n}
