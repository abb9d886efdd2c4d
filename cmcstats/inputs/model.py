"""The data and options of a fit, under statsmodels' names."""

from cmcstats.inputs.cohort import Cohort
from cmcstats.inputs.options import Options


class Model:
    """`endog`, `exog` and `treatment` are read-only arrays of the people in the fit."""

    def __init__(self, cohort: Cohort, options: Options) -> None:
        self._cohort, self._options = cohort, options.without_data()
        study, reader = cohort.study, cohort.reader
        self.endog, self.exog, self.treatment = study.y.view(), study.x.view(), study.treated * 1
        for array in (self.endog, self.exog, self.treatment):
            array.flags.writeable = False
        self.formula = cohort.formula.text
        self.endog_names, self.exog_names = reader.outcome.name, reader.design.names
        self.treatment_name = reader.treatment.name
