"""What the results of `cmc()` say of the whole study, for any number of arms."""

import warnings
from abc import abstractmethod
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Self, TypeVar, cast

import pandas as pd

from cmcstats.data.read.frames import Frame
from cmcstats.data.read.returning import NEW
from cmcstats.data.read.subset import read_subset
from cmcstats.display.files import replacing
from cmcstats.display.reports import write_document
from cmcstats.errors import (
    CMCError,
    CMCWarning,
    check_alpha,
    read_preference,
)
from cmcstats.fitting.censored_fit import CensoredFit, JointCensoredFit
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.learners.workers import Workers
from cmcstats.reports.analyses.policy import PolicyReport, read_goal
from cmcstats.reports.paper.contents import Contents, PairAnalyses
from cmcstats.reports.paper.write_up import WriteUp
from cmcstats.results.base import BaseResults
from cmcstats.results.fitted_model import FittedModel
from cmcstats.results.population_results import PopulationResults, for_population
from cmcstats.sharing.calculator.page import checked_page, write_calculator
from cmcstats.sharing.card import origin_sentence
from cmcstats.sharing.export import Scale, export, fill_tables
from cmcstats.sharing.file import checked_file, write_model
from cmcstats.sharing.inputs import describe_inputs
from cmcstats.sharing.saved import ONLY_SCALE, SavedModel
from cmcstats.validation.external import validated
from cmcstats.validation.measures import Forecasts, Judged
from cmcstats.validation.report import Origin, ValidationReport

AnyCMCFit = TypeVar("AnyCMCFit", bound=MonteCarloFit | JointFit)


class StudyResults(BaseResults[AnyCMCFit]):
    """Whom to treat, the methods, and the files: a report, the model and its calculator."""

    def policy(
        self,
        prefer: str,
        *,
        threshold: float = 0,
        max_depth: int | None = None,
        alpha: float = 0.05,
    ) -> PolicyReport:
        """Whom to treat: a rule, valued on people whom it never saw.

        Parameters
        ----------
        prefer : {"lower", "higher"}
            Which outcomes are better.
        threshold : float
            Treat where the expected gain is over this, in the effect's units: 0.02 for two points
            of risk. It stands for the treatment's cost or harms.
        max_depth : int, optional
            From 1 to 4. The rule is then a tree that asks at most so many questions.
        alpha : float

        Returns
        -------
        Report
            `frame` has the mean outcome and `share_treated` for `nobody`, `everyone`, `observed`
            and `rule`. `gain` has the rule's over the first two, net of `threshold`; above 0 is
            better. `recommend(newdata)` gives each person's arm. The plot shows `curve`.

            With several arms, every arm but the control costs the `threshold`. `everyone` gets the
            best single arm, and `gain_by_arm` has the rule's gain over each.

        Examples
        --------
        >>> from cmcstats import cmc, datasets
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 600), estimator="linear")
        >>> res.policy("higher").recommend({"x0": [-2.5, 2.0], "x1": [-1.0, 0.0]}).tolist()
        [0, 1]
        """
        check_alpha(alpha)
        goal = read_goal(prefer, threshold, max_depth)
        return PolicyReport(self._fit, goal, max_depth, alpha, self._effects_by_arm)

    def report(
        self,
        path: str | PathLike[str],
        alpha: float = 0.05,
        *,
        subgroups: Any = None,
        prefer: str | None = None,
        title: str | None = None,
        threshold: float = 0,
    ) -> None:
        """Write a paper and its supplement as one file, which holds no person's row.

        Counts from 1 to 4 are masked.

        Parameters
        ----------
        path : str or Path
            Ending in ``.html``, or in ``.docx`` for Word, which needs the ``word`` extra.
        alpha : float
        subgroups : list, optional
            The groupings of a forest plot, as in `subgroups`. Baseline risk has its own section.
        prefer : {"lower", "higher"}, optional
            Says which arm each side of the forest plot favours, and adds whom to treat.
        title : str, optional
        threshold : float
            That of the rule, as in `policy`. It needs `prefer`.
        """
        contents = self._contents(alpha, subgroups, prefer)
        if prefer is not None:
            read_goal(prefer, threshold, None)
            policy = partial(self.policy, prefer, threshold=threshold, alpha=alpha)
            contents = replace(contents, policy=policy)
        elif threshold:
            raise CMCError("threshold= is for the rule on whom to treat, which needs prefer=.")
        write_document(path, partial(WriteUp(contents).document, title))

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fitted model as JSON, which holds no person's row. `load` reads it.

        Examples
        --------
        >>> import tempfile
        >>> from cmcstats import cmc, datasets, load
        >>> res = cmc("y ~ x0 + x1 | w", datasets.simulate("nie_wager_b", 300), estimator="linear")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     res.save(f"{folder}/model.json")
        ...     model = load(f"{folder}/model.json")
        >>> person = {"x0": 1.0, "x1": 0.0}
        >>> bool(abs(model.predict(person) - res.predict(person)).item() < 1e-6)
        True
        """
        with replacing(checked_file(path)) as draft:
            saved = self._saved()
            fill_tables(saved, Workers.of(self._fit.options))
            write_model(saved, draft)

    def calculator(
        self, path: str | PathLike[str], *, prefer: str, title: str | None = None
    ) -> None:
        """Write one HTML file that works offline, as in `FittedModel.calculator`."""
        sign = read_preference(prefer)
        with replacing(checked_page(path)) as draft:
            write_calculator(self._saved(), draft, sign, title)

    def validate(
        self,
        data: Any = None,
        *,
        prefer: str | None = None,
        alpha: float = 0.05,
        confounders: str | None = None,
        **design: Any,
    ) -> ValidationReport:
        """Test the model on other people, as in `FittedModel.validate`.

        With no `data`, it is tested on its own people, each by models that did not see them.
        """
        fit = self._fit
        if fit.options.is_split:
            raise CMCError("validate() needs the default folds, and not folds='split'.")
        sentence = origin_sentence(self.nobs, is_trial=fit.options.trial)
        origin = Origin(sentence, describe_inputs(fit.cohort))
        if data is not None:
            self._refuse_own_people(data, design)
            scale = next(iter(self._by_scale))
            return validated(fit.model, scale, origin, data, prefer, alpha, confounders, design)
        if confounders is not None or design:
            raise CMCError(
                "confounders= and the design are for new data. Give those, or omit them."
            )
        check_alpha(alpha)
        sign = None if prefer is None else read_preference(prefer)
        forecasts = Forecasts(*(fit.held_out_forecast(for_effect=own) for own in (False, True)))
        judged = Judged(fit.model, fit, [forecasts], fit.folds)
        return ValidationReport(judged, origin, fit.cohort.covariates, sign, alpha)

    def update(self, data: Any, *, confounders: str | None = None, **design: Any) -> FittedModel:
        """The model, recalibrated on other people, as in `FittedModel.update`."""
        self._refuse_own_people(data, design)
        return FittedModel(self._saved()).update(data, confounders=confounders, **design)

    def with_population(self, population: Any) -> PopulationResults:
        """The same fit, with its averages, curves, subgroups and report for other people.

        Parameters
        ----------
        population : {"ATT", "ATC", "ATO"}, DataFrame or dict
            The treated, the controls, or the overlap population; people's rows, with every
            covariate; or published figures for some covariates. Those are a mean, a ``(mean, SD)``
            or the levels' shares, as in ``{"age": (62, 11), "sex": {"female": 0.4}}``.

        Returns
        -------
        PopulationResults
        """
        return for_population(self, population)

    def methods_text(self) -> str:
        """The methods of the default `report`, with their references."""
        return WriteUp(self._contents()).methods_text()

    @property
    @abstractmethod
    def _pair_analyses(self) -> list[PairAnalyses]:
        """For the report: each other arm against the control."""

    def _contents(
        self, alpha: float = 0.05, subgroups: Any = None, prefer: str | None = None
    ) -> Contents:
        check_alpha(alpha)
        sign = None if prefer is None else read_preference(prefer)
        groupings = subgroups if isinstance(subgroups, list | tuple) else [subgroups]
        _, *others = (each._fit for each in self._by_scale.values())
        return Contents(
            self._fit,
            self._pair_analyses,
            cast(list[CensoredFit], others),
            self._risk_fit,
            alpha,
            () if subgroups is None else groupings,
            sign,
        )

    def _refuse_own_people(self, data: Any, design: dict[str, Any]) -> None:
        frame = Frame(data)
        names = list(self._cohort.reader.design.dtypes)
        rows = read_subset(design.get("subset"), frame)
        if not (names and frame.is_labelled):
            return
        given = frame.select(names).set_axis(frame.index)[rows]
        with warnings.catch_warnings(action="ignore", category=CMCWarning):
            people = self._fit.model.read(given, for_effect=False)
        if n_own := int((self._cohort.places(people) != NEW).sum()):
            raise CMCError(
                f"{n_own} of these {len(given)} people were in the fit, so they would flatter it. "
                "Leave them out. validate() with no data judges each by models that never saw them."
            )

    def _with_fits(self, by_scale: dict[str, Any]) -> Self:
        """The same kind of results, for other fits of the same people."""
        return type(self)(self.model, by_scale[ONLY_SCALE])

    def _saved(self) -> SavedModel:
        scales = self._by_scale.items()
        return export({scale: Scale(each._fit, each._pair_analyses) for scale, each in scales})

    @property
    def _by_scale(self) -> dict[str, Self]:
        """These results first, and then those on any other scale."""
        return {ONLY_SCALE: self}

    @property
    def _risk_fit(self) -> CensoredFit | JointCensoredFit | None:
        """A censored time's fit on the scale of risk. Other outcomes have none."""
        return None

    @abstractmethod
    def _effects_by_arm(self, newdata: Any) -> pd.DataFrame:
        """Each person's expected effect of each arm. The control's column is 0."""
