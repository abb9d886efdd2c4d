"""What the results of `cmc()` say of the whole study, for any number of arms."""

from abc import abstractmethod
from functools import partial
from os import PathLike
from typing import Any, TypeVar

import pandas as pd

from cmcstats.errors import (
    check_alpha,
    read_preference,
)
from cmcstats.fitting.censored_fit import CensoredFit, JointCensoredFit
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.reports.analyses.policy import PolicyReport, read_goal
from cmcstats.reports.text.methods import methods_paragraph
from cmcstats.reports.text.write_up import PairAnalyses, WriteUp
from cmcstats.results.base import BaseResults

AnyCMCFit = TypeVar("AnyCMCFit", bound=MonteCarloFit | JointFit)


class StudyResults(BaseResults[AnyCMCFit]):
    """Whom to treat, the report file and the methods."""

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
    ) -> None:
        """Write the whole analysis as one file, which holds no person's row.

        Counts from 1 to 4 are masked.

        Parameters
        ----------
        path : str or Path
            Ending in ``.html``, or in ``.docx`` for Word, which needs the ``word`` extra.
        alpha : float
        subgroups : list, optional
            The groupings of the forest plot, as in `subgroups`. By default, the baseline risk.
        prefer : {"lower", "higher"}, optional
            Adds a section on whom to treat.
        """
        check_alpha(alpha)
        policy = None
        if prefer is not None:
            read_preference(prefer)
            policy = partial(self.policy, prefer, alpha=alpha)
        groupings = ["baseline_risk"] if subgroups is None else subgroups
        write_up = WriteUp(
            fit=self._fit,
            pairs=self._pair_analyses,
            risk_fit=self._risk_fit,
            groupings=list(groupings) if isinstance(groupings, list | tuple) else [groupings],
            policy=policy,
            alpha=alpha,
        )
        write_up.write(path)

    def methods_text(self) -> str:
        """The report's methods paragraph, from the settings that the fit really used."""
        return methods_paragraph(self._fit, self._pairs)

    @property
    @abstractmethod
    def _pair_analyses(self) -> list[PairAnalyses]:
        """For the report: each other arm against the control."""

    @property
    def _risk_fit(self) -> CensoredFit | JointCensoredFit | None:
        """A censored time's fit on the scale of risk. Other outcomes have none."""
        return None

    @abstractmethod
    def _effects_by_arm(self, newdata: Any) -> pd.DataFrame:
        """Each person's expected effect of each arm. The control's column is 0."""
