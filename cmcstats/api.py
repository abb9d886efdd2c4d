"""The ways in."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from cmcstats.data import prepare
from cmcstats.data.options import Options
from cmcstats.data.study import ARMS, FIRST_PAIR
from cmcstats.doses.fit import fit_doses
from cmcstats.errors import CMCError, check_choice
from cmcstats.fitting.censored import fit_censored
from cmcstats.fitting.driver import fit_monte_carlo
from cmcstats.outcomes import kind_of
from cmcstats.papers.intervals import fit_intervals
from cmcstats.papers.meta import build_meta_learner
from cmcstats.papers.results import MetaResults, WeightedResults
from cmcstats.papers.split import fit_split
from cmcstats.papers.weighted import build_weighted
from cmcstats.results.arms_results import ArmsResults
from cmcstats.results.censored_results import CensoredArmsResults, CensoredResults
from cmcstats.results.cmc_results import CMCResults
from cmcstats.results.dose_results import DoseResults
from cmcstats.results.model import Model


def cmc(
    formula: str,
    data: Any,
    learner: str = "T",
    *,
    estimator: Any = None,
    method: str = "pseudo-mc",
    n_draws: int = 100,
    folds: int | str = 5,
    adaptive: bool = True,
    propensity: Any = None,
    modifiers: str | None = None,
    treated: Any = None,
    control: Any = None,
    subset: Any = None,
    missing: str = "drop",
    random_state: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
    event: Any = None,
    rho: float = 0.0,
    groups: Any = None,
    weights: Any = None,
    limits: tuple[float | None, float | None] | None = None,
    horizon: float | None = None,
    scale: str | None = None,
    censored: Any = None,
    trial: bool = False,
    strata: Any = None,
    repeats: int | None = None,
    labels: Mapping[str, str] | None = None,
    interactions: str | None = None,
    dose: bool = False,
    received: Any = None,
    **unknown: Any,
) -> Any:
    """Predict the distribution of each person's treatment effect, and estimate the averages.

    The effect is the outcome if treated less the outcome if not. Reading it as causal assumes that
    the covariates hold every confounder, and that people of every kind could be in either arm.

    Parameters
    ----------
    formula : str
        ``"outcome ~ covariates | treatment"``. It is run as code, so never take it from a stranger.
        A censored outcome is ``Surv(time, status)``.
    data : DataFrame
        pandas or polars. It is not changed.
    learner : {"T", "S", "X", "auto"}
        A model for each arm; one for both; a second model for the effect itself; or a blend of
        such estimates and a constant effect, weighted by held-out loss. With cross-fitting, the
        effects are then centred on the ATE, and their variation is shrunk by its evidence.
    estimator : {None, "forest", "boosting", "linear"} or scikit-learn estimator
        The base learner. The default blends several models and needs no tuning. An estimator or
        Pipeline is cloned, and its unset seeds are set.
    method : {"pseudo-mc", "mc", "convolution"}
        Pseudo-effects pair each observed outcome with draws of the other, or draw both.
        Convolution takes the difference of the arms' distributions with no draws. An outcome with
        limits or ties goes on a grid, which needs none either.
    n_draws : int
        Draws for each person. Large studies use fewer, so that there are about a million in all.
    folds : int or "split"
        Cross-fitting folds, or the three-way split of the original algorithm, whose effects are
        not calibrated.
    adaptive : bool
        Whether the spread depends on the covariates.
    propensity : float, str, Series, dict or classifier, optional
        A trial's allocation, a column of propensities, or a model. By default, estimated. A dict
        gives each level's number or column.
    modifiers : str, optional
        With ``learner="X"``, the covariates of the effect model, as in ``"age + sex"``. Effects
        are then predicted from these columns alone.
    treated, control : optional
        The levels to contrast. 0/1, yes/no and true/false need neither. With more than two levels,
        `control` alone fits every arm, and both together pick two and leave out the rest.
    subset : boolean Series or array, optional
        The rows to use. With `strata`, they are a domain of the whole design.
    missing : {"drop", "raise", "multiple", "impute"}
        For gaps in the covariates. ``"multiple"`` is multiple imputation, and is the one to use.
        ``"impute"`` fills in means and adds indicators, which suits a gap that has a meaning. Rows
        with no treatment are dropped. People with no outcome stay in, and their loss is modelled.
    random_state : int, Generator or None
    n_jobs : int, optional
        Processes, as in joblib. By default, larger fits use up to four threads. The
        results do not depend on it.
    progress : bool or "auto"
        ``"auto"`` shows a bar in notebooks and terminals after two seconds.
    event : optional
        The level of a two-level outcome, or of a status, that counts as the event.
    rho : float
        The assumed correlation between a person's two potential outcomes, given the covariates.
    groups : str or Series, optional
        Clusters. They stay whole within folds, and standard errors are cluster-robust.
    weights : str or Series, optional
        Sampling weights, on any scale.
    limits : (low, high), optional
        The outcome's possible range, with None for an open end. By default it is inferred, and
        shown in the summary.
    horizon : float
        Required with ``Surv``: the time by which risks are compared, in the time's own units.
    scale : {"risk", "time"}, optional
        With ``Surv``, the effect is on having the event by the horizon, by default, or on the time
        free of it up to then. `with_scale` gives the other with no refit.
    censored : optional
        The level of a status, or a list of them, that means no event. 0 needs no naming. Levels
        that are neither this nor `event` are competing events.
    trial : bool
        Whether treatment was randomised. The arms' shares are then the propensities, unless
        `propensity` gives them.
    strata : str or Series, optional
        Survey strata. `groups` are then the units that were sampled within them.
    repeats : int, optional
        How often to repeat the cross-fitting. By default, until the seed hardly matters, and once
        for large data. With ``missing="multiple"`` it is the number of imputations, 10 by default.
    labels : dict, optional
        Names for columns in every table, plot and paragraph, as in ``{"wt": "Weight (kg)"}``.
        Frames keep the columns' own names.
    interactions : str, optional
        Covariates that the protocol names as modifying the effect, as in ``"age + site"``. Their
        slopes are hardly shrunk, and the others may still vary the effect. A term that the formula
        lacks, such as ``I(age > 65)``, joins the covariates.
    dose : bool
        Whether the treatment is a number, whose effect is a curve.
    received : str or Series, optional
        In a trial, who took the treatment. It adds adherence, and the effect in compliers.

    Returns
    -------
    CMCResults
        With ``Surv``, its subclass `CensoredResults`. With several arms, `ArmsResults`. With a
        dose, `DoseResults`.

    Examples
    --------
    >>> from cmcstats import cmc, datasets
    >>> df = datasets.load("nhefs")
    >>> res = cmc("wt82_71 ~ age + C(sex) + wt71 + smokeyrs | qsmk", data=df)
    >>> res.nobs, round(res.params["ATE"])
    (1566, 3)
    """
    options = {name: value for name, value in locals().items() if name != "unknown"}
    return CMC.from_formula(**options, **unknown).fit()


class CMC(Model):
    """A Conformal Monte Carlo model, ready to fit, as in statsmodels.

    Parameters
    ----------
    endog : array or Series
        The outcome.
    exog : array, DataFrame or None
        The covariates, with no constant needed.
    treatment : array or Series
    learner, **options
        As in `cmc`. pandas arguments are matched by their index.

    Examples
    --------
    >>> from cmcstats import CMC, datasets
    >>> df = datasets.simulate("nie_wager_b", 300)
    >>> from_arrays = CMC(df["y"], df[["x0", "x1"]], df["w"], estimator="linear").fit()
    >>> from_text = CMC.from_formula("y ~ x0 + x1 | w", df, estimator="linear").fit()
    >>> from_arrays.params.equals(from_text.params)
    True
    """

    def __init__(self, endog: Any, exog: Any, treatment: Any, learner: str = "T", **options: Any):
        checked = self._check(learner, options)
        super().__init__(prepare.from_arrays(endog, exog, treatment, checked, kind_of), checked)

    @classmethod
    def from_formula(cls, formula: str, data: Any, learner: str = "T", **options: Any) -> "CMC":
        """Set up the model from a formula. The arguments are those of `cmc`."""
        model = cls.__new__(cls)
        checked = model._check(learner, options)
        Model.__init__(model, prepare.from_formula(formula, data, checked, kind_of), checked)
        return model

    def fit(self) -> Any:
        """Fit and calibrate the models. The results are those of `cmc`."""
        cohort = self._cohort
        options = self._options
        if options.dose:
            return DoseResults(self, fit_doses(cohort, options))
        has_several = cohort.study.n_arms > len(ARMS)
        if cohort.formula.surv is not None:
            fits = fit_censored(cohort, self.learner, options)
            scale = options.scale or "risk"
            if has_several:
                return CensoredArmsResults(self, fits, scale)
            pairs = {name: fit.between(FIRST_PAIR) for name, fit in fits.items()}
            return CensoredResults(self, pairs, scale)
        fit = (fit_split if options.is_split else fit_monte_carlo)(cohort, self.learner, options)
        return ArmsResults(self, fit) if has_several else CMCResults(self, fit.between(FIRST_PAIR))

    def _check(self, learner: str, given: dict[str, Any]) -> Options:
        check_choice("learner", learner, ("T", "S", "X", "auto"))
        self.learner = learner
        options = Options.checked(given)
        if options.modifiers is not None and learner != "X":
            raise CMCError(f"modifiers= needs learner='X', not {learner!r}.")
        if options.dose and learner not in ("T", "S"):
            raise CMCError(f"learner={learner!r} is for arms, and has no part with dose=True.")
        return options


def conformal_meta(
    formula: str, data: Any, learner: str = "DR", *, score: str = "quantile", **options: Any
) -> MetaResults:
    """Intervals for individual effects from a conformal meta-learner (Alaa et al., 2023).

    Parameters
    ----------
    formula, data
        As in `cmc`. The outcome must be continuous.
    learner : {"DR", "IPW", "X"}
        The pseudo-outcome. DR and IPW over-cover; X has no guarantee and tends to under-cover.
    score : {"quantile", "absolute"}
        Widen two boosted quantile models, or the base learner's mean.
    **options
        Those of `cmc`, except `method`, `n_draws`, `adaptive`, `modifiers`, `interactions`, `rho`,
        `limits`, `repeats`, `dose` and `received`.

    Returns
    -------
    MetaResults

    Examples
    --------
    >>> from cmcstats import conformal_meta, datasets
    >>> df = datasets.simulate("nie_wager_b", 400)
    >>> res = conformal_meta("y ~ x0 + x1 | w", df, estimator="linear", propensity=0.5)
    >>> res.interval(df.head(), alpha=0.1).shape
    (5, 2)
    """
    check_choice("learner", learner, ("DR", "IPW", "X"))
    check_choice("score", score, ("quantile", "absolute"))
    model = _interval_model(formula, data, options, "adaptive")
    name = f"{learner}-learner, {score} score"
    build = partial(build_meta_learner, (learner, score))
    return MetaResults(model, fit_intervals(model._cohort, model._options, name, build))


def weighted_conformal(
    formula: str, data: Any, method: str = "naive", **options: Any
) -> WeightedResults:
    """Intervals for individual effects by weighted conformal prediction (Lei and Candes, 2021).

    Parameters
    ----------
    formula, data
        As in `cmc`. The outcome must be continuous.
    method : {"naive", "exact", "inexact"}
        Subtract the two arms' intervals, or regress on counterfactual intervals with a second
        conformal step (exact) or without one (inexact, which has no guarantee).
    **options
        Those of `cmc`, except `n_draws`, `modifiers`, `interactions`, `rho`, `limits`,
        `repeats`, `dose` and `received`.

    Returns
    -------
    WeightedResults

    Examples
    --------
    >>> from cmcstats import datasets, weighted_conformal
    >>> df = datasets.simulate("nie_wager_b", 600)
    >>> res = weighted_conformal("y ~ x0 + x1 | w", df, estimator="linear", propensity=0.5)
    >>> res.interval(df.head(), alpha=0.1).shape
    (5, 2)
    """
    check_choice("method", method, ("naive", "exact", "inexact"))
    model = _interval_model(formula, data, options)
    name = method if method == "naive" else f"{method} nested"
    fit = fit_intervals(model._cohort, model._options, name, partial(build_weighted, method))
    return WeightedResults(model, fit)


def _interval_model(formula: str, data: Any, given: dict[str, Any], *unused: str) -> Model:
    of_cmc = "method", "n_draws", "modifiers", "interactions", "rho", "limits", "repeats"
    options = Options.checked(given, without=(*of_cmc, "dose", "received", *unused))
    if options.missing == "multiple":
        raise CMCError("These methods pool no repeats, so missing='multiple' needs cmc().")
    kind = partial(kind_of, as_published=True)
    return Model(prepare.from_formula(formula, data, options, kind), options)
