"""A saved model, loaded: the results' calls for new people, with nobody's data behind them.

Pages and validation are imported by the methods that need them, so that a prediction starts soon.
"""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cmcstats.data.options import SCALES
from cmcstats.data.read.labels import UnseenLevelError
from cmcstats.data.read.reader import NewData
from cmcstats.data.read.rows import Rows
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.files import replacing
from cmcstats.display.tables import Summary
from cmcstats.errors import CMCError, check_choice, read_preference
from cmcstats.heads.system import Forecast
from cmcstats.model.view import ModelView
from cmcstats.results.calls import ArmCalls, PairCalls
from cmcstats.results.prediction import Prediction
from cmcstats.sharing.card import card_summary, history
from cmcstats.sharing.file import checked_file, checksum, read_model, write_model
from cmcstats.sharing.parts import to_parts
from cmcstats.sharing.saved import ONLY_SCALE, SavedModel

if TYPE_CHECKING:
    from cmcstats.reports.page.explanation import Explanation, Person
    from cmcstats.validation.report import ValidationReport


def load(path: str | PathLike[str]) -> "FittedModel":
    """Read a model that `save` wrote, in this version or an earlier one. It runs no code.

    Raises
    ------
    CMCError
        If the file is damaged, is no model, is over 50 MB, or is from a newer version.

    Examples
    --------
    >>> import tempfile
    >>> from cmcstats import cmc, datasets, load
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(f"{folder}/model.json")
    ...     load(f"{folder}/model.json")
    <FittedModel: y, from 300 people; see .summary()>
    """
    return FittedModel(read_model(Path(path)))


class FittedModel(PairCalls, ArmCalls):
    """A model from `load`. It gives new people the fit's own numbers, and holds no person's row.

    With two arms it has `get_prediction`, `predict`, `interval`, `quantile`, `ecdf` and `explain`.
    With more it has `predict` and `prob_best`, and `contrast` picks two.

    Attributes
    ----------
    nobs : int
        The number of people with an outcome in the study.
    levels : list
        The arms, with the control first.
    scale : {"risk", "time"} or None
        What a censored time's predictions are about.

    Examples
    --------
    >>> import tempfile
    >>> from cmcstats import cmc, datasets, load
    >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     res.save(f"{folder}/model.json")
    ...     model = load(f"{folder}/model.json")
    ...     model.calculator(f"{folder}/model.html", prefer="higher")
    >>> list(model.interval({"x0": 1.0, "x1": 0.0}).columns)
    ['lower', 'upper']
    """

    def __init__(self, saved: SavedModel) -> None:
        self._saved = saved
        self.nobs = saved.card.n_people
        self.levels = saved.view.levels
        self.scale = None if saved.scale == ONLY_SCALE else saved.scale

    def summary(self) -> Summary:
        """The model's card: what it predicts and from what, its study, and its checks."""
        return card_summary(self._saved)

    def predict(self, newdata: Any = None) -> Any:
        """Each person's expected effect. Several arms have a column each, against the control."""
        calls = ArmCalls if self._has_several_arms else PairCalls
        return calls.predict(self, newdata)

    def explain(self, person: Any, prefer: str | None = None) -> "Explanation":
        """One page for one person, given as a dict or a one-row frame. See `CMCResults.explain`."""
        from cmcstats.reports.analyses.curves import PersonCurves
        from cmcstats.reports.page.explanation import Explanation

        sign = None if prefer is None else read_preference(prefer)
        described = self._person(person, for_effect=True)
        draw = None
        if self.scale is not None:
            draw = PersonCurves.of(self._on_time, described.forecast, marginal=True).plot
        return Explanation(self._view, described, sign, draw)

    def plot_curves(self, person: Any, *, ax: Axes | None = None) -> Figure:
        """For a censored time: one person's risk over time under each of two arms."""
        from cmcstats.reports.analyses.curves import PersonCurves

        forecast = self._person(person, for_effect=False).forecast
        return PersonCurves.of(self._on_time, forecast, marginal=False).plot(ax)

    def with_scale(self, scale: str) -> "FittedModel":
        """The same model, about the ``"risk"`` by the horizon or the ``"time"`` free of it."""
        self._need_censored()
        check_choice("scale", scale, SCALES)
        return FittedModel(replace(self._saved, scale=scale))

    def contrast(self, treated: Any, control: Any = None) -> "FittedModel":
        """The model for two of several arms. `control` is by default the fit's."""
        if not self._has_several_arms:
            raise CMCError("contrast() picks two of several arms, and this model has only two.")
        pair = self._view.reader.treatment.pair_of(treated, control)
        views = {scale: view.between(pair) for scale, view in self._saved.views.items()}
        return FittedModel(replace(self._saved, views=views))

    def validate(
        self,
        data: Any,
        *,
        prefer: str | None = None,
        alpha: float = 0.05,
        confounders: str | None = None,
        **design: Any,
    ) -> "ValidationReport":
        """Test the model's predictions on another cohort.

        Parameters
        ----------
        data : DataFrame
            People with the model's inputs, treatment and outcome, under the same names.
        prefer : {"lower", "higher"}, optional
            Which outcomes are better. It adds the decision curve.
        alpha : float
        confounders : str, optional
            Terms that the new data need beside the model's inputs, such as ``"bmi + C(site)"``.
        **design
            `trial`, `propensity`, `groups`, `weights`, `strata`, `subset`, `missing`,
            `random_state`, `repeats`, `n_jobs` and `progress`, as in `cmc`, for the new data.

        Returns
        -------
        ValidationReport
        """
        from cmcstats.validation.external import validated
        from cmcstats.validation.report import Origin

        saved = self._saved
        origin = Origin(history(saved.card), saved.card.inputs, self._checksum, saved.card.cohorts)
        return validated(self._view, saved.scale, origin, data, prefer, alpha, confounders, design)

    def with_validation(self, check: "ValidationReport") -> "FittedModel":
        """The same model, whose card and calculator give the verdict of its `validate`."""
        if getattr(check, "_checksum", None) != self._checksum:
            raise CMCError("with_validation() takes the result of this very model's validate().")
        card = self._saved.card
        card = replace(card, validations=[*card.validations, check._for_card])
        return FittedModel(replace(self._saved, card=card))

    def update(self, data: Any, *, confounders: str | None = None, **design: Any) -> "FittedModel":
        """A new model, recalibrated on another cohort by as much as its evidence supports.

        It may move the outcome's level and spread, the average effect, and how far the baseline
        and the effect differ between people. The arguments are those of `validate`.
        """
        from cmcstats.validation.site import Site
        from cmcstats.validation.update import updated

        card = self._saved.card
        site = Site.of(self._view, card.inputs, card.cohorts, data, confounders, design)
        return FittedModel(updated(self._saved, site))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as JSON, for `load`."""
        with replacing(checked_file(path)) as draft:
            write_model(self._saved, draft)

    def calculator(
        self, path: str | PathLike[str], *, prefer: str, title: str | None = None
    ) -> None:
        """Write one HTML file that gives a patient's page as their values are typed.

        It works offline, and stores and sends nothing.

        Parameters
        ----------
        path : str or Path
            Ending in ``.html``.
        prefer : {"lower", "higher"}
            Which outcomes are better.
        title : str, optional
            The page's heading, which should name the study. By default, the arms.
        """
        from cmcstats.sharing.calculator.page import checked_page, write_calculator

        sign = read_preference(prefer)
        with replacing(checked_page(path)) as draft:
            write_calculator(self._saved, draft, sign, title)

    def __repr__(self) -> str:
        return f"<FittedModel: {self._view.outcome.name}, from {self.nobs} people; see .summary()>"

    @property
    def _view(self) -> ModelView:
        return self._saved.view

    @property
    def _checksum(self) -> str:
        """Of what makes the predictions."""
        return checksum(to_parts(self._view))

    @property
    def _has_several_arms(self) -> bool:
        return len(self._view.against_control) > 1

    @property
    def _arm_index(self) -> pd.Index:
        return pd.Index(self.levels, name=self._view.reader.treatment.name)

    @property
    def _on_time(self) -> ModelView:
        self._need_censored()
        return self._saved.views["time"]

    def _prediction(
        self, newdata: Any, which: str, observed: bool, rho: float | None
    ) -> Prediction:
        self._need_two_arms()
        view = self._view
        for_effect = which == "effect" and not observed
        people = self._read(newdata, for_effect=for_effect, observed=observed)
        forecast = view.forecast(people, for_effect=for_effect)
        seen = people.study if observed else None
        return Prediction._of(
            view, people.rows, forecast, seen, which, view.rho if rho is None else rho
        )

    def _forecast(self, newdata: Any, *, for_effect: bool) -> tuple[Rows, Forecast]:
        people = self._read(newdata, for_effect=for_effect)
        return people.rows, self._view.forecast(people, for_effect=for_effect)

    def _person(self, person: Any, *, for_effect: bool) -> "Person":
        from cmcstats.reports.page.explanation import Person, only_one

        self._need_two_arms()
        people = self._read(None if np.isscalar(person) else person, for_effect=for_effect)
        forecast = self._view.forecast(people, for_effect=for_effect)
        return Person(only_one(forecast), people.covariates)

    def _read(self, newdata: Any, *, for_effect: bool, observed: bool = False) -> NewData:
        if newdata is None:
            raise CMCError("A loaded model holds no people. Give their values, as a frame or dict.")
        try:
            return self._view.read(newdata, for_effect=for_effect, observed=observed)
        except UnseenLevelError as error:
            too_rare = "A saved model also lacks any level that under five people had."
            raise CMCError(f"{error} {too_rare}") from None

    def _need_two_arms(self) -> None:
        if self._has_several_arms:
            raise CMCError("That is for two arms. Pick them first, with .contrast(treated).")

    def _need_censored(self) -> None:
        if self.scale is None:
            raise CMCError(f"That is for a censored time, unlike {self._view.outcome.name!r}.")
