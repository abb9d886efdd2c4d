"""The data and options of a fit, under statsmodels' names."""

from dataclasses import replace

import numpy as np

from cmcstats.data.checks.sufficiency import possible_folds
from cmcstats.data.cohort import Cohort
from cmcstats.data.options import Options


class Model:
    """`endog`, `exog` and `treatment` are read-only arrays of the people with an outcome."""

    def __init__(self, cohort: Cohort, options: Options) -> None:
        options = replace(options, folds=possible_folds(cohort.study, options))
        self._cohort = cohort
        self._options = options.without_data()
        reader = cohort.reader
        self.formula = cohort.formula.text
        self.endog_names = reader.outcome.name
        self.exog_names = reader.design.names
        self.treatment_name = reader.treatment.name

    @property
    def endog(self) -> np.ndarray:
        """The outcome."""
        return self._as_given(self._cohort.study.y)

    @property
    def exog(self) -> np.ndarray:
        """The design matrix, with no constant."""
        return self._as_given(self._cohort.study.x)

    @property
    def treatment(self) -> np.ndarray:
        """0 for controls, and 1 for the treated. Several arms are numbered; a dose is itself."""
        study = self._cohort.study
        return self._as_given(study.arm.astype(int) if study.dose is None else study.dose)

    def _as_given(self, values: np.ndarray) -> np.ndarray:
        """The values of the people with an outcome, read-only, in the caller's order."""
        order = self._cohort.rows.positions.argsort()
        values = values[order[self._cohort.study.seen[order]]]
        values.flags.writeable = False
        return values
