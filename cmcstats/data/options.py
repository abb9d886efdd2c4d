"""The options of a fit, checked once."""

from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

import numpy as np

from cmcstats.data.estimator_parts import copy_estimator
from cmcstats.data.support import read_limits
from cmcstats.errors import (
    CMCError,
    check_choice,
    check_count,
    check_random_state,
    check_rho,
    echo,
    is_number,
    listing,
)

SCALES = ("risk", "time")
_MOST_REPEATS = 200
_OF_ARMS = "treated", "control", "propensity", "modifiers", "method", "n_draws", "rho", "received"


@dataclass(frozen=True)
class Options:
    """See `cmcstats.cmc` for the meaning of each. `random_state` is an integer once checked."""

    estimator: Any = None
    method: str = "pseudo-mc"
    n_draws: int = 100
    folds: int | str = 5
    adaptive: bool = True
    propensity: Any = None
    modifiers: str | None = None
    treated: Any = None
    control: Any = None
    subset: Any = None
    missing: str = "drop"
    random_state: Any = 0
    n_jobs: int | None = None
    progress: bool | str = "auto"
    event: Any = None
    rho: float = 0.0
    groups: Any = None
    weights: Any = None
    limits: Any = None
    horizon: float | None = None
    scale: str | None = None
    censored: Any = None
    trial: bool = False
    strata: Any = None
    repeats: int | None = None
    labels: Any = None
    interactions: str | None = None
    dose: bool = False
    received: Any = None

    @classmethod
    def checked(cls, given: dict[str, Any], *, without: tuple[str, ...] = ()) -> "Options":
        valid = [f.name for f in fields(cls) if f.name not in without]
        if unknown := [name for name in given if name not in valid]:
            raise CMCError(
                f"Unknown option {listing(unknown)}. The options are {listing(valid, most=30)}."
            )
        models = {name: copy_estimator(given.get(name)) for name in ("estimator", "propensity")}
        options = replace(cls(**given | models), limits=read_limits(given.get("limits")))
        options._check_values()
        options._check_models()
        options._check_repeats()
        options._check_treatment()
        if isinstance(options.propensity, dict):
            options = replace(options, propensity=dict(options.propensity))
        return replace(options, random_state=_resolve_seed(options.random_state))

    def _check_values(self) -> None:
        check_choice("method", self.method, ("pseudo-mc", "mc", "convolution"))
        check_choice("missing", self.missing, ("drop", "raise", "impute", "multiple"))
        check_count("n_draws", self.n_draws, least=1)
        check_rho(self.rho)
        if not (self.is_split or (isinstance(self.folds, Integral) and int(self.folds) >= 2)):
            raise CMCError(f"folds={echo(self.folds)} is not valid. Give 2 or more, or 'split'.")
        for name in ("adaptive", "trial", "dose"):
            value = getattr(self, name)
            if not isinstance(value, bool | np.bool_):
                raise CMCError(f"{name}={echo(value)} is not valid. Choose True or False.")
        if not (isinstance(self.progress, bool) or str(self.progress) == "auto"):
            raise CMCError(
                f"progress={echo(self.progress)} is not valid. Choose 'auto', True or False."
            )
        if not (self.n_jobs is None or (isinstance(self.n_jobs, Integral) and self.n_jobs != 0)):
            raise CMCError(f"n_jobs={echo(self.n_jobs)} is not valid. Give None, a count, or -1.")
        if not (self.horizon is None or (is_number(self.horizon) and 0 < self.horizon < np.inf)):
            raise CMCError(
                f"horizon={echo(self.horizon)} is not valid. Give a number above 0, in the "
                "time's unit."
            )
        if self.scale is not None:
            check_choice("scale", self.scale, SCALES)
        for name in ("modifiers", "interactions"):
            if not isinstance(getattr(self, name), str | None):
                raise CMCError(f"{name}= takes a formula's right-hand side, such as 'age + sex'.")
        if self.is_split and self.interactions is not None:
            raise CMCError(
                "folds='split' shrinks nothing, so interactions= has no part in it. Use the "
                "default folds."
            )

    def _check_repeats(self) -> None:
        if self.repeats is not None:
            check_count("repeats", self.repeats, least=1)
            if self.repeats > _MOST_REPEATS:
                raise CMCError(f"repeats={self.repeats} is over the limit of {_MOST_REPEATS}.")
        if self.missing == "multiple" and self.repeats == 1:
            raise CMCError(
                "missing='multiple' needs repeats of 2 or more: one imputation hides its own doubt."
            )
        if self.is_split and (self.missing == "multiple" or self.repeats not in (None, 1)):
            raise CMCError(
                "The guarantee of folds='split' is for one division of the data, so it takes "
                "neither repeats= nor missing='multiple'. Use the default folds."
            )

    def _check_treatment(self) -> None:
        if self.received is not None and not self.trial:
            raise CMCError(
                "received= needs trial=True: only randomisation shows compliers' effect."
            )
        if not self.dose:
            return
        for name in _OF_ARMS:
            value = getattr(self, name)
            if not (np.isscalar(value) or value is None) or value != getattr(Options, name):
                raise CMCError(f"{name}= is for arms, and has no part with dose=True. Omit it.")
        if self.is_split:
            raise CMCError(
                "folds='split' is the papers' algorithm for two arms, and takes no dose."
            )
        if self.scale == "time":
            raise CMCError("A dose gives a censored time's risk by the horizon alone. Omit scale=.")

    def _check_models(self) -> None:
        if isinstance(self.estimator, str):
            check_choice("estimator", self.estimator, ("forest", "boosting", "linear"))
        elif self.estimator is not None and not _is_model(self.estimator, "predict"):
            raise CMCError(
                f"estimator={echo(self.estimator)} is not valid. Choose from None, 'forest', "
                "'boosting', 'linear', or an instance of a scikit-learn estimator."
            )
        propensity = self.propensity
        if hasattr(propensity, "fit") and not _is_model(propensity, "predict_proba"):
            raise CMCError(
                f"propensity={echo(propensity)} gives no probabilities. Pass an instance of a "
                "classifier, a number or a column name."
            )
        is_scalar = np.isscalar(propensity) and not isinstance(propensity, str)
        if is_scalar and not (is_number(propensity) and 0 < self.propensity < 1):
            raise CMCError(f"propensity={echo(propensity)} must lie strictly between 0 and 1.")

    def without_data(self) -> "Options":
        """The same options, with per-person values replaced by a word for them."""
        described: dict[str, Any] = {
            name: "the values given"
            for name in ("subset", "propensity", "groups", "weights", "strata", "received")
            if is_per_person(getattr(self, name)) and not isinstance(getattr(self, name), str)
        }
        return replace(self, **described, labels=None)

    @property
    def seed(self) -> int:
        return self.random_state

    @property
    def keeps_gaps(self) -> bool:
        """Whether people who lack a covariate stay in."""
        return self.missing in ("impute", "multiple")

    @property
    def is_split(self) -> bool:
        return isinstance(self.folds, str) and self.folds == "split"


def is_per_person(option: Any) -> bool:
    """Whether an option is a column name, or holds a value for each row."""
    return not (
        option is None or is_number(option) or hasattr(option, "fit") or isinstance(option, dict)
    )


def _is_model(value: Any, method: str) -> bool:
    return hasattr(value, "fit") and hasattr(value, method) and not isinstance(value, type)


def _resolve_seed(random_state: Any) -> int:
    """Turn any source of randomness into a seed that the summary can show."""
    check_random_state(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    return int(random_state)
