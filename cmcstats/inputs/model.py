"""The data and options of a fit, under statsmodels' names."""

from dataclasses import replace

import numpy as np

from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options
from cmcstats.inputs.sufficiency import possible_folds


class Model:
    """`endog`, `exog` and `treatment` are read-only arrays of the people in the fit."""

    def __init__(self, cohort: Cohort, options: Options) -> None:
        options = replace(options, folds=possible_folds(cohort.study, options))
        self._cohort, self._options, reader = cohort, options.without_data(), cohort.reader
        self.formula = cohort.formula.text
        self.endog_names, self.exog_names = reader.outcome.name, reader.design.names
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
        """1 for the treated, and 0 for controls."""
        return self._as_given(self._cohort.study.treated * 1)

    def _as_given(self, values: np.ndarray) -> np.ndarray:
        """In the order of the caller's rows."""
        values = values[self._cohort.rows.positions.argsort()]
        values.flags.writeable = False
        return values
