"""The calls about people, which a fit's results and a loaded model share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cmcstats.data.read.frames import is_dask
from cmcstats.data.read.rows import Rows
from cmcstats.data.study import ARMS
from cmcstats.errors import check_choice, check_rho, read_preference
from cmcstats.heads.system import Forecast
from cmcstats.model.best_arm import chances_of_best
from cmcstats.model.view import ModelView
from cmcstats.results.partitions import PartitionedPrediction, map_partitions
from cmcstats.results.prediction import Prediction


class PairCalls(ABC):
    """For two arms: `get_prediction`, and the short cuts to it."""

    def get_prediction(
        self,
        newdata: Any = None,
        *,
        which: str = "effect",
        observed: bool = False,
        rho: float | None = None,
    ) -> Prediction:
        """Each person's predictive distribution.

        Parameters
        ----------
        newdata : DataFrame, dict or Series, optional
            pandas, polars or Dask. By default the rows given to the fit: each person in it is
            predicted by models that did not see them, and rows that it left out are NaN. The fit's
            people get those same predictions in `newdata`, where a row has their label and values.
            A loaded model has no such people, and always needs it.
        which : {"effect", "control", "treated"}
            The effect, or the outcome under one arm.
        observed : bool
            Also condition on the person's own treatment and outcome, which `newdata` then needs.
            Anyone who lacks those is NaN.
        rho : float, optional
            Replaces the fit's `rho`, with no refit.

        Returns
        -------
        Prediction

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> df = datasets.simulate("nie_wager_b", 300)
        >>> res = cmc("y ~ x0 + x1 | w", df, estimator="linear")
        >>> res.get_prediction(df.head(3), which="treated").interval(alpha=0.1).shape
        (3, 2)
        """
        check_choice("which", which, ("effect", *ARMS))
        if rho is not None:
            check_rho(rho)
        if is_dask(newdata):
            options = {"which": which, "observed": observed, "rho": rho}
            return PartitionedPrediction(self, newdata, options)  # type: ignore[return-value]
        return self._prediction(newdata, which, observed, rho)

    def predict(self, newdata: Any = None) -> pd.Series:
        """Each person's expected effect. Short for ``get_prediction(newdata).mean()``."""
        return self.get_prediction(newdata).mean()

    def interval(
        self, newdata: Any = None, alpha: float = 0.05, *, gamma: float = 1
    ) -> pd.DataFrame:
        """`lower` and `upper` ends of each person's prediction interval, as in `Prediction`."""
        return self.get_prediction(newdata).interval(alpha, gamma)

    def quantile(self, q: float | Sequence[float], newdata: Any = None) -> Any:
        """Quantiles of each person's effect: a Series, or a column for each level in a list."""
        return self.get_prediction(newdata).quantile(q)

    def ecdf(self, value: float | Sequence[float] | pd.Series, newdata: Any = None) -> Any:
        """P(effect <= value): at a number, at each of a list, or each person at their own."""
        return self.get_prediction(newdata).ecdf(value)

    @abstractmethod
    def _prediction(
        self, newdata: Any, which: str, observed: bool, rho: float | None
    ) -> Prediction: ...


class ArmCalls(ABC):
    """For several arms, each with a column."""

    def predict(self, newdata: Any = None) -> pd.DataFrame:
        """Each person's expected effect of each arm against the control, whose column is 0."""
        if is_dask(newdata):
            return map_partitions(_predict_by_text, self, newdata)
        rows, forecast = self._forecast(newdata, for_effect=True)
        return rows.frame(forecast.effects, self._arm_index)

    def prob_best(self, newdata: Any = None, *, prefer: str) -> pd.DataFrame:
        """Each person's chance that each arm gives their best outcome.

        Parameters
        ----------
        newdata : DataFrame, dict or Series, optional
            With every covariate. By default the rows given to the fit.
        prefer : {"lower", "higher"}
            Which outcomes are better.

        Returns
        -------
        DataFrame
            A column for each arm. Arms that tie share the chance, so each row sums to 1. Any two
            of a person's outcomes are taken to have the correlation `rho`.
        """
        sign = read_preference(prefer)
        if is_dask(newdata):
            return map_partitions(_prob_best_by_text, self, newdata, prefer)
        rows, forecast = self._forecast(newdata, for_effect=False)
        return rows.frame(chances_of_best(self._view, forecast, sign), self._arm_index)

    @property
    @abstractmethod
    def _view(self) -> ModelView: ...

    @property
    @abstractmethod
    def _arm_index(self) -> pd.Index: ...

    @abstractmethod
    def _forecast(self, newdata: Any, *, for_effect: bool) -> tuple[Rows, Forecast]: ...


# Parquet takes only text as the names of columns, and levels may be numbers.
def _predict_by_text(part: pd.DataFrame, arms: ArmCalls) -> pd.DataFrame:
    return arms.predict(part).rename(columns=str)


def _prob_best_by_text(part: pd.DataFrame, arms: ArmCalls, prefer: str) -> pd.DataFrame:
    return arms.prob_best(part, prefer=prefer).rename(columns=str)
