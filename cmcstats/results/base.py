"""What the results of every method have."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.analyses.averages import TARGETS, Adjustment, Contrast
from cmcstats.analyses.coverage import Check, calibration_frame, coverage_frame
from cmcstats.analyses.grouping import groups_of
from cmcstats.analyses.heterogeneity import (
    HeldOutEffects,
    calibration_slope,
    constant_effect_pvalue,
)
from cmcstats.arrays import Floats
from cmcstats.display.reports.predictions import coverage_report
from cmcstats.display.reports.report import Report
from cmcstats.display.summaries import Overview
from cmcstats.display.wording import Names
from cmcstats.errors import CMCError
from cmcstats.inputs.checks import check_alpha
from cmcstats.inputs.frames import Frame
from cmcstats.inputs.model import Model
from cmcstats.learning.nuisance import Nuisance
from cmcstats.learning.variation import SIGNIFICANT, Variation
from cmcstats.results.evidence import Evidence


class Results:
    """Average effects, and the coverage report.

    Attributes
    ----------
    model
        The data and options of the fit.
    nobs : int
        The number of people used.
    """

    def __init__(self, model: Model, nuisance: Nuisance) -> None:
        self.model, self.nobs = model, len(model._cohort.study)
        self._cohort, self._options, self._nuisance = model._cohort, model._options, nuisance
        self._names = Names.of(self._cohort.reader)
        self._adjustment = Adjustment(
            self._cohort.study, nuisance.arms.held_out, nuisance.propensity
        )

    @property
    def params(self) -> pd.Series:
        """Doubly robust average effects: in everyone (ATE), the treated (ATT), controls (ATC)."""
        return pd.Series({name: self._averages[name].difference.value for name in TARGETS})

    @property
    def bse(self) -> pd.Series:
        """Their standard errors, which are cluster-robust with `groups`."""
        return pd.Series({name: self._averages[name].difference.error for name in TARGETS})

    @property
    def pvalues(self) -> pd.Series:
        """Their two-sided p-values."""
        return pd.Series({name: self._averages[name].difference.pvalue for name in TARGETS})

    @property
    def propensity(self) -> pd.Series:
        """Each person's known or held-out chance of treatment."""
        return self._cohort.rows.series(self._nuisance.propensity, "propensity")

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Their confidence intervals at level ``1 - alpha``, in columns 0 and 1."""
        check_alpha(alpha)
        return pd.DataFrame(
            [self._averages[n].difference.interval(alpha) for n in TARGETS], TARGETS
        )

    def coverage(
        self,
        newdata: Any = None,
        *,
        truth: Any = None,
        by: Any = None,
        alpha: float | Sequence[float] = (0.5, 0.2, 0.1, 0.05),
    ) -> Report:
        """How often the prediction intervals hold what was observed.

        Parameters
        ----------
        newdata : DataFrame, optional
            People with their outcome and treatment, or their true effect. By default the people in
            the fit, each judged by intervals made without their own fold.
        truth : str or Series, optional
            True individual effects, which only a simulation has.
        by : str or Series, optional
            Check within each level, or within each quarter of a number.
        alpha : float or sequence of float

        Returns
        -------
        Report
            `frame` has `target`, `group` (with `by`), `nominal`, `coverage`, `ci_lower`,
            `ci_upper`, `width` and `n`. `calibration` sets observed against predicted outcomes.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("nie_wager_b", 300)
        >>> res = cmc("y ~ x0 + x1 | w", df, estimator="linear")
        >>> list(res.coverage(truth="ite", alpha=0.1).frame["target"])
        ['control', 'treated', 'effect']
        """
        alphas = list(np.atleast_1d(np.array(alpha, dtype=object)))
        for each in alphas or [alpha]:
            check_alpha(each)
        evidence = Evidence.of(self._cohort, newdata)
        outcomes = (
            self._outcome_checks(evidence.frame) if evidence.has_outcomes or truth is None else []
        )
        effects = (
            [] if truth is None else [self._effect_check(evidence.frame, evidence.truth(truth))]
        )
        name, groups = None, None
        if by is not None:
            name, column = evidence.grouping(by, "by")
            groups = groups_of(name, column)
        sampling = evidence.sampling()
        frame = coverage_frame(outcomes + effects, alphas, sampling, groups)
        if frame.empty:
            raise CMCError(
                "No row is complete enough to check. Look for missing values in newdata."
            )
        calibration = calibration_frame(outcomes, sampling, groups, binary=self._names.binary)
        return coverage_report(frame, calibration, self._names, name, held_out=newdata is None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.model.formula}, {self.nobs} people; see .summary()>"

    @cached_property
    def _averages(self) -> dict[str, Contrast]:
        adjusted = {name: self._adjustment.average(name) for name in TARGETS}
        return {"Crude": self._adjustment.crude()} | adjusted

    def _overview(self, effects: HeldOutEffects, alpha: float) -> Overview:
        return Overview(
            self._cohort,
            self._options,
            self._nuisance,
            self._averages,
            effects.reported,
            self._variation(effects),
            calibration_slope(self._adjustment, effects.learned, effects.folds),
            alpha,
        )

    def _variation(self, effects: HeldOutEffects) -> Variation:
        pvalue = constant_effect_pvalue(self._adjustment, effects)
        return Variation(pvalue, found=pvalue < SIGNIFICANT, calibrated=False)

    def _outcome_checks(self, frame: Frame | None) -> list[Check]:
        """Predictions of what real data show, beside it."""
        raise NotImplementedError

    def _effect_check(self, frame: Frame | None, truth: Floats) -> Check:
        raise NotImplementedError
