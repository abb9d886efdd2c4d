"""Get sampling weights to every part of the user's estimator that fits or scores."""

from inspect import signature
from typing import Any

from sklearn import config_context
from sklearn.base import MetaEstimatorMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaseEnsemble
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import get_scorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from cmcstats.arrays import Floats
from cmcstats.data.estimator_parts import members_of, parameters_of, parts_of
from cmcstats.errors import CMCError

_WEIGHT = "sample_weight"
_WRAPPERS = (MetaEstimatorMixin, CalibratedClassifierCV, TransformedTargetRegressor, Pipeline)


def fit_weighted(estimator: Any, x: Any, y: Any, weights: Floats) -> None:
    """By scikit-learn's metadata routing or, where a part does not support that, by keyword."""
    models = _weighted_parts(estimator)
    with config_context(enable_metadata_routing=True):
        is_routed = len(models) > 1 and _request_weights(estimator, models)
    keyword = _WEIGHT if is_routed else _keyword(estimator)
    with config_context(enable_metadata_routing=is_routed):
        estimator.fit(x, y, **{keyword: weights})


def _weighted_parts(model: Any) -> list[Any]:
    """The model, and those to which it leaves the weighting. Bagging and boosting do their own."""
    takes_weights = has_fit_parameter(model, _WEIGHT)
    is_wrapper = isinstance(model, _WRAPPERS) and not isinstance(model, BaseEnsemble)
    members = [part for part in members_of(model) if _predicts(part)]
    if members and (is_wrapper or not takes_weights):
        return [model, *(part for member in members for part in _weighted_parts(member))]
    if not takes_weights:
        raise _ignores_weights(f"{type(model).__name__} cannot take sample_weight")
    return [model]


def _predicts(part: Any) -> bool:
    # A pipeline's class has the method even where its last step only transforms.
    return hasattr(part if isinstance(part, Pipeline) else type(part), "predict")


def _request_weights(estimator: Any, models: list[Any]) -> bool:
    """Ask for weights wherever they can be used, and say whether all the models will get them."""
    try:
        for part in parts_of(estimator):
            for name in ("set_fit_request", "set_score_request"):
                request = getattr(part, name, None)
                if request and _WEIGHT in signature(request).parameters:
                    request(sample_weight=True)
            scoring = parameters_of(part).get("scoring")
            # "warn" is scikit-learn's stand-in for a default that is about to change.
            if isinstance(part, LogisticRegressionCV) and scoring in (None, "warn"):
                scoring = "accuracy"
            if scoring is not None and hasattr(part, "cv"):
                part.set_params(scoring=_weighted_scoring(scoring))
        return all(get_routing_for_object(model).consumes("fit", [_WEIGHT]) for model in models)
    except NotImplementedError:  # As AdaBoost raises.
        return False


def _weighted_scoring(scoring: Any) -> Any:
    if isinstance(scoring, dict | list | tuple | set):
        named = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
        return {name: _weighted_scoring(scorer) for name, scorer in named.items()}
    scorer = get_scorer(scoring)
    if not hasattr(scorer, "set_score_request"):
        raise _ignores_weights("A scoring= function that is not from make_scorer gets no weights")
    # A search would turn the metric's error into scores of NaN, and pick its first candidate.
    if not {_WEIGHT, "kwargs"} & signature(scorer._score_func).parameters.keys():
        raise _ignores_weights(f"The metric of {scorer!r} cannot take sample_weight")
    return scorer.set_score_request(sample_weight=True)


def _keyword(model: Any) -> str:
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        return f"{name}__{_keyword(last)}"
    members = [part for part in _weighted_parts(model)[1:] if isinstance(part, Pipeline)]
    if members:
        raise _ignores_weights(
            f"{type(model).__name__} holds a Pipeline, and a model that does not support "
            "scikit-learn's metadata routing"
        )
    return _WEIGHT


def _ignores_weights(cause: str) -> CMCError:
    return CMCError(
        f"{cause}, so it would ignore weights=. Use the default estimator, or one that takes "
        "weights."
    )
