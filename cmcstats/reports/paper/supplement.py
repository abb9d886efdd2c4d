"""The supplement: all that a reviewer may want beyond the paper."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cmcstats.data.study import TREATED
from cmcstats.display.document import Document
from cmcstats.display.small_cells import Text
from cmcstats.display.tables import Table
from cmcstats.display.wording import capitalised, ci, number, pvalue
from cmcstats.reports.analyses import plots
from cmcstats.reports.analyses.balance import BalanceReport
from cmcstats.reports.analyses.heterogeneity import HeterogeneityReport
from cmcstats.reports.analyses.importance import ImportanceReport
from cmcstats.reports.analyses.policy import PolicyReport
from cmcstats.reports.disclosure import has_small_event_count
from cmcstats.reports.kinds import presenter_for, units_of
from cmcstats.reports.paper.contents import Contents, PairAnalyses
from cmcstats.reports.paper.methods import versions

_POPULATIONS = {"ATE": "Everyone", "ATT": "Those who had {1}", "ATC": "Those who had {0}"}


class Supplement:
    """The paper adds to its `document` as it goes, so that it can cite the tables by number."""

    def __init__(self, contents: Contents, methods: Sequence[Text]) -> None:
        self._contents = contents
        self.document = Document("Supplement", prefix="S")
        self.document.heading("Further methods", 2)
        self.document.text(*methods, f"Software: {versions()}.")

    def add_balance(self, balance: BalanceReport) -> str:
        """If the arms were weighted. Returns the paper's sentence on that."""
        document = self.document
        if not len(balance.frame) or len(balance.content.tables) < 2:
            return ""
        document.heading("Balance and overlap", 2)
        largest = number(balance.largest_after, 1)
        place = document.next_table
        document.table(balance.content.tables[1])
        document.figure("Balance of the arms, before and after weighting", balance.plot)
        for fit in self._contents.pair_fits:
            if np.ptp(fit.propensity[:, TREATED]) and not fit.options.trial:
                control, treated = fit.outcome.arm_names
                caption = f"Propensity scores with {treated} and with {control}"
                document.figure(caption, partial(plots.overlap, fit, masked=True))
        return f"After weighting, the largest standardised mean difference was {largest} ({place})."

    def add_further_analyses(self, policy: PolicyReport | None) -> None:
        contents = self._contents
        document = self.document
        for pair in contents.pairs if contents.has_people else ():
            self._add_pair(pair)
        if policy is not None:
            document.heading("The treatment rule", 2)
            for table in policy.content.tables:
                document.table(table)
            document.text(" ".join(policy.notes), is_note=True)
            document.figure("The gain against the share of people treated", policy.plot)

    def _add_pair(self, pair: PairAnalyses) -> None:
        contents = self._contents
        document = self.document
        fit = pair.fit
        alpha = contents.alpha
        control, treated = fit.outcome.arm_names
        which = f": {treated} against {control}" * (len(contents.pairs) > 1)
        sensitivity = pair.sensitivity(alpha=alpha)
        by_rho, *on_confounding = sensitivity.content.tables
        if contents.has_confounding:
            document.heading(f"Other populations{which}", 2)
            document.table(self._populations(pair))
            document.heading(f"Unmeasured confounding{which}", 2)
            document.text(*sensitivity.lead)
            for table in on_confounding[:2]:
                document.table(table)
            caption = "The average effect under an unmeasured confounder"
            document.figure(caption, sensitivity.plot_confounding)
        if contents.has_variation:
            document.heading(f"Variation between people{which}", 2)
            document.add(HeterogeneityReport(fit, alpha))
        if contents.has_importance(fit):
            document.add(ImportanceReport(fit, alpha))
        # Its shares would give back the arms' risks.
        if has_small_event_count(fit):
            return
        document.heading(f"Individual effects{which}", 2)
        note = (
            f"{sensitivity.notes[0]} Outcomes differ by chance even with an inactive treatment, so "
            "these shares are no count of people who were harmed or helped."
        )
        document.table(replace(by_rho, note=note))
        if contents.has_calibration:
            document.heading(f"Calibration{which}", 2)
            pair.coverage().add_to(document)

    def _populations(self, pair: PairAnalyses) -> Table:
        fit = pair.fit
        alpha = self._contents.alpha
        names = fit.outcome.arm_names
        contrasts = {title.format(*names): fit.averages[key] for key, title in _POPULATIONS.items()}
        contrasts["The overlap population"] = fit.overlap_average
        rows = [
            (
                title,
                units_of(fit).effect(*each.difference.with_ends(alpha)),
                pvalue(each.difference.pvalue),
            )
            for title, each in contrasts.items()
        ]
        measure = capitalised(presenter_for(fit.outcome).words.estimate_header)
        note = "The overlap population weights people by how likely they were to be in either arm."
        return Table(
            "The average effect in each population",
            ["", f"{measure} ({ci(alpha)})", "P"],
            rows,
            note=note,
        )
