"""Several fits' main results, in one table and one forest plot."""

from collections.abc import Mapping

import pandas as pd

from cmcstats.data.study import ARMS, CONTROL, TREATED
from cmcstats.display.figures import Axes, Figure
from cmcstats.display.forest import Panel, draw_forest
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import capitalised, ci, joined, pvalue, ratio
from cmcstats.fitting.fit import Fit
from cmcstats.reports.analyses.subgroups import ENDS
from cmcstats.reports.kinds import presenter_for, units_of

_RATIO = ["ratio", "ratio_ci_lower", "ratio_ci_upper"]
_SHORT = {"odds ratio": "OR", "hazard ratio": "HR", "ratio of means": "RM"}


class SideBySideReport(Report):
    """A row for each fit of two arms."""

    def __init__(self, fits: Mapping[str, Fit], alpha: float) -> None:
        self.frame = pd.DataFrame([_record(fit, alpha) for fit in fits.values()], list(fits))
        presenters = [presenter_for(fit.outcome) for fit in fits.values()]
        self._is_risk = not any(fit.outcome.has_intervals for fit in fits.values())
        # Only risks, or one outcome, can share an axis as they are.
        self._shares_units = self._is_risk or self.frame["outcome"].nunique() == 1
        self._sds = [fit.known_outcomes.std() or 1 for fit in fits.values()]
        contrasts = {each.contrast for each in presenters}
        measures = list(self.frame["measure"].dropna().unique())
        rows = []
        for (name, row), fit in zip(self.frame.iterrows(), fits.values(), strict=True):
            units = units_of(fit)
            difference = units.effect(*row[ENDS]) + " points" * (units.is_risk != self._is_risk)
            cells = [str(name), units.mean(row["treated"]), units.mean(row["control"]), difference]
            if measures:
                cell = ratio(*row[_RATIO])
                cells.append(f"{_SHORT[row['measure']]} {cell}" if cell and measures[1:] else cell)
            rows.append([*cells, pvalue(row["pvalue"])])

        first = next(iter(fits.values()))
        arms = first.cohort.arm_headings if len(contrasts) == 1 else list(map(capitalised, ARMS))
        self._treated = first.outcome.arm_names[TREATED] if len(contrasts) == 1 else "treatment"
        titles = ["Difference" + ", points" * self._is_risk]
        titles += ["Ratio"] if measures[1:] else list(map(capitalised, measures))
        header = ["", arms[TREATED], arms[CONTROL], *(f"{t} ({ci(alpha)})" for t in titles), "P"]
        notes = [
            "Each arm's column has its adjusted risk or mean. P is for the difference, with no "
            "allowance for the several tests.",
            " ".join(f"{_SHORT[name]}: {name}." for name in measures if measures[1:]),
            f"Contrast: {presenters[0].contrast}.",
        ]
        if len(contrasts) > 1:
            each = [f"{name}, {own.contrast}" for name, own in zip(fits, presenters, strict=True)]
            notes[-1] = f"Contrasts: {'; '.join(each)}."
        if elsewhere := [f"{name} is for {fit.whom}" for name, fit in fits.items() if fit.whom]:
            notes.append(f"{joined(elsewhere)}.")
        notes += dict.fromkeys(each.caution for each in presenters)
        super().__init__("Average effects, side by side", [Table("", header, rows)], notes)

    def plot(self, ax: Axes | None = None) -> Figure:
        sides = f"Lower with {self._treated}", f"Higher with {self._treated}"
        differences = self.frame[ENDS]
        if self._shares_units:
            panels = [Panel(3, differences.to_numpy(), sides, is_risk=self._is_risk)]
        else:
            in_sds = f"{sides[0]}, in SDs", f"{sides[1]}, in SDs"
            panels = [Panel(3, differences.div(self._sds, axis=0).to_numpy(), in_sds)]
        if self.frame["measure"].notna().any():
            ends = self.frame[_RATIO].to_numpy()
            panels.append(Panel(4, ends, ("Ratio under 1", "Ratio over 1"), is_ratio=True))
        return draw_forest(self.tables[0], panels, ax, has_overall=False)


def _record(fit: Fit, alpha: float) -> dict:
    contrast = fit.averages["ATE"]
    record: dict = {"outcome": fit.outcome.name, "n": len(fit.study)}
    record |= {arm: mean.value for arm, mean in zip(ARMS, contrast.means, strict=True)}
    record |= contrast.difference.row(alpha)
    measure = presenter_for(fit.outcome).words.relative if fit.outcome.has_ratio else None
    ends = fit.relative.exponentiated(alpha) if measure else [float("nan")] * len(_RATIO)
    return record | {"measure": measure} | dict(zip(_RATIO, ends, strict=True))
