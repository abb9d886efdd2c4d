"""Terms as trees of known operations give what formulaic and pandas give."""

import numpy as np
import pandas as pd
import pytest

from cmcstats import CMC
from cmcstats.data.encoding.from_design import encoder_of
from cmcstats.data.encoding.translation import UnknownStepError

_RNG = np.random.default_rng(0)
COVARIATES = pd.DataFrame(
    {
        "a": _RNG.standard_normal(300),
        "age": _RNG.integers(20, 90, 300),
        "dose": _RNG.lognormal(size=300),
        "stage": _RNG.integers(1, 5, 300),
        "site": _RNG.choice(["East", "North", "South"], 300),
        "smokes": _RNG.random(300) < 0.4,
    }
)
TERMS = [
    "a * site",
    "smokes",
    "C(stage)",
    "C(site, contr.sum):dose",
    "I(a**2 - 3 * a / dose)",
    "I(age // 7 + a % -2)",
    "I((age > 50) & ~(site == 'East') | (a <= -1))",
    "np.log(dose) + np.sqrt(age) + np.arctan(a) + np.exp2(-abs(a))",
    "np.where(a > 0, dose, -1)",
    "np.select([a > 1, a > 0], [2, dose], 5)",
    "np.clip(a, -1, 1) + I(dose.clip(upper=2)) + np.maximum(a, 0.3)",
    "np.round(age / 10) + np.floor(a) + I(dose.astype(int))",
    "I(age.between(40, 60)) + I(stage.isin([1, 4])) + np.digitize(a, [-1, 0, 1])",
    "I(stage.map({1: 0.5, 2: 7, 3: 1, 4: 2})) + I(site.str.startswith('N'))",
    "pd.cut(age, [0, 40, 60, 120])",
    "bs(a, df=5) + bs(age, df=3, degree=1)",
    "cr(dose, df=3)",
    "poly(age, 3) + scale(np.log(age)) + center(dose)",
]


def design_of(terms, covariates):
    people = covariates.assign(y=np.sin(covariates.index), w=covariates.index % 2)
    cohort = CMC.from_formula(f"y ~ {terms} | w", people, missing="impute")._cohort
    return cohort.reader.design, cohort.covariates, cohort.study.x


@pytest.mark.parametrize("terms", TERMS)
def test_new_rows_get_formulaics_own_columns(terms):
    design, covariates, x = design_of(terms, COVARIATES)
    encoder = encoder_of(design, covariates, x)
    # New mixes of the same values, some of them blank.
    rng = np.random.default_rng(1)
    new = covariates.apply(lambda column: column.sample(frac=1, random_state=rng).array)
    new = new.mask(rng.random(new.shape) < 0.05)
    np.testing.assert_allclose(encoder.encode(new), design.encode(new), 1e-4, 1e-4)


@pytest.mark.parametrize("term", ["np.sinc(a)", "I(a.apply(lambda value: value**3))"])
def test_an_unknown_step_is_named(term):
    with pytest.raises(UnknownStepError, match=r"uses (np\.sinc|lambda)"):
        encoder_of(*design_of(term, COVARIATES))
