"""Whom should we treat? A rule, and what it gains on people whom it never saw."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cmcstats.arrays import Floats, Ints, derive_seed, weighted_mean
from cmcstats.data.cohort import Cohort
from cmcstats.data.read.columns import is_categorical
from cmcstats.data.read.frames import is_dask
from cmcstats.data.read.labels import label
from cmcstats.data.study import ARMS, CONTROL, against_control
from cmcstats.display import figures
from cmcstats.display.figures import BLUE, INK, ORANGE, PALE, REFERENCE, Axes, Figure
from cmcstats.display.small_cells import revealing
from cmcstats.display.tables import Report, Table
from cmcstats.display.wording import ci, joined, level, percent
from cmcstats.errors import CMCError, check_count, echo, is_number, read_preference
from cmcstats.estimation.averages import pooled_mean
from cmcstats.estimation.estimates import Estimate
from cmcstats.estimation.rules import Goal, gain_curve, gain_over, value_of, without_own_fold
from cmcstats.fitting.montecarlo import JointFit, MonteCarloFit
from cmcstats.learners.crossfit import CROSS_FIT_INFLATION
from cmcstats.learners.folds import assign_folds
from cmcstats.learners.policy_tree import MOST_DEPTH, Split, Tree, fit_tree
from cmcstats.reports.assumptions import causal_assumptions
from cmcstats.reports.disclosure import has_small_event_count
from cmcstats.reports.kinds import presenter_for, units_of

_ESTIMATE = ["estimate", "ci_lower", "ci_upper"]
_TREE_FOLDS = 5


class PolicyReport(Report):
    """A treatment rule, its `gain` over treating `nobody` or `everyone`, and its gain `curve`.

    The curve is by the share treated. With several arms, `everyone` gets the best single one, and
    `gain_by_arm` has them all.
    """

    def __init__(
        self,
        fit: JointFit | MonteCarloFit,
        goal: Goal,
        max_depth: int | None,
        alpha: float,
        effects_of: Callable[[Any], pd.DataFrame],
    ) -> None:
        if not fit.outcome.has_intervals and abs(goal.threshold) >= 1:
            raise CMCError(
                f"threshold={goal.threshold:g} is a difference in risk: 0.02 is 2 points."
            )
        self._fit = fit
        self._outcome = fit.outcome
        self._reader = fit.cohort.reader
        self._units = units_of(fit)
        self._goal = goal
        self._alpha = alpha
        self._effects_of = effects_of
        self._levels = [self._reader.treatment.typed_levels[code] for code in fit.cohort.codes]
        effects = self._held_out_effects()
        self.tree = None
        self._picks = goal.pick(effects)
        recommended = self._picks
        if max_depth is not None:
            self.tree, self._picks = self._trees(max_depth, self._picks)
            recommended = self.tree.pick(fit.cohort.covariates)
        weights = fit.study.weights
        given = np.unique(recommended)[::-1]
        self._shares = {arm: weighted_mean(recommended == arm, weights) for arm in given}

        best = self._best_single_arm()
        self.frame = self._values(best, recommended)
        self.gain_by_arm = self._gains()
        self.gain = self.gain_by_arm.iloc[[CONTROL, best]].set_axis(["nobody", "everyone"])
        curve = gain_curve(fit.scores, goal, effects)
        self.curve = _frame(curve, alpha).rename_axis("share_treated")

        tables = [*self._rule_table(), self._values_table(best), self._gains_table()]
        title = f"Whom to treat, for {fit.outcome.name}"
        super().__init__(title, tables, self._caveats(), self._verdict())

    def recommend(self, newdata: Any = None) -> pd.Series:
        """Each person's arm, in the treatment's own levels. A row that lacks a value is NaN."""
        if is_dask(newdata):
            raise CMCError("recommend() takes a frame in memory. Call it in map_partitions.")
        if not hasattr(self, "_fit") and (self.tree is None or newdata is None):
            raise CMCError(
                "A pickled rule holds nobody's data, so it recommends only by a tree (max_depth=), "
                "and only for newdata. Otherwise pickle the fit, and call policy() on that."
            )
        if self.tree is None:
            effects = self._effects_of(newdata)
            rows: Ints
            index = effects.index
            rows = np.flatnonzero(effects.notna().all(axis=1))
            picks = self._goal.pick(effects.to_numpy()[rows])
        elif newdata is None:
            index = self._fit.cohort.rows.index
            rows = self._fit.cohort.rows.positions
            picks = self.tree.pick(self._fit.cohort.covariates)
        else:
            names = {split.column for path, _ in self.tree.leaves() for split, _ in path}
            index, data = self._reader.read_columns(newdata, sorted(names))
            rows = data.index.to_numpy()
            picks = self.tree.pick(data)
        arms = pd.Series(self._levels).take(picks).set_axis(rows)
        arms = arms.reindex(range(len(index)))
        return arms.set_axis(index).rename(self._reader.treatment.name)

    def plot(self, ax: Axes | None = None) -> Figure:
        ax = figures.axes(ax, 4.4)
        curve = self.curve
        rule = self.gain.loc["nobody"]
        shares = 100 * curve.index
        band = f"{level(self._alpha)} confidence band (pointwise)"
        ax.fill_between(shares, curve["ci_lower"], curve["ci_upper"], color=PALE, lw=0, label=band)
        ax.plot(shares, curve["estimate"], color=BLUE, label="Highest expected gain first")
        ax.plot([0, 100], [0, curve["estimate"].iloc[-1]], ":", color=INK, label="In random order")
        share = 100 * self.frame.loc["rule", "share_treated"]
        ax.plot(
            share,
            rule["estimate"],
            "o",
            color=ORANGE,
            markersize=8,
            label="The rule",
            clip_on=False,
        )
        ax.axhline(0, **REFERENCE)
        title = f"Whom to treat, for {self._outcome.name}"
        presenter_for(self._outcome).scale(ax.yaxis)
        y_label = f"Gain per person over {self._outcome.arm_names[CONTROL]}"
        y_label += " (points)" * self._units.is_risk
        return figures.finish(ax, title, "Share treated (%)", y_label)

    def __getstate__(self) -> dict[str, Any]:
        of_people = "_picks", "_effects_of"
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in of_people}

    @cached_property
    def _effect_varies(self) -> bool:
        """Whether a test finds that any arm's effect against the control varies."""
        fit = self._fit
        if isinstance(fit, MonteCarloFit):
            return fit.shows_variation
        return any(fit.between(pair).shows_variation for pair in fit.study.comparisons)

    def _held_out_effects(self) -> Floats:
        """The effects that the rule is valued on, (people, arms), without each person's fold.

        Where everyone gets one arm, they are left as they are, lest the folds seem a rule.
        """
        fit = self._fit
        effects = against_control(fit.of_effects.people.forecast.effects)
        if fit.options.is_split or not np.ptp(self._goal.pick(effects)):
            return effects
        return without_own_fold(effects, fit.scores, fit.folds)

    def _best_single_arm(self) -> int:
        """Other than the control."""
        means = [self._value_of_all(arm).value for arm in range(self._fit.study.n_arms)]
        [gains] = self._goal.gains(np.array([means]))
        return 1 + int(gains[1:].argmax())

    def _value_of_all(self, arm: int) -> Estimate:
        return value_of(self._fit.scores, np.full(len(self._picks), arm))

    def _values(self, best: int, recommended: Ints) -> pd.DataFrame:
        fit = self._fit
        study = fit.study
        values = {
            "nobody": self._value_of_all(CONTROL),
            "everyone": self._value_of_all(best),
            "observed": pooled_mean(fit.pooled, (each.as_observed for each in fit.pooled.repeats)),
            "rule": value_of(fit.scores, self._picks),
        }
        support = fit.outcome.support
        frame = _frame({name: each.within(support) for name, each in values.items()}, self._alpha)
        treated = weighted_mean(recommended != CONTROL, study.weights)
        return frame.assign(share_treated=[0, 1, study.shares[1:].sum(), treated])

    def _gains(self) -> pd.DataFrame:
        """Over giving everyone each arm. A rule that may be all noise shares it between folds."""
        may_be_noise = np.ptp(self._picks) > 0 and not self._effect_varies
        inflation = CROSS_FIT_INFLATION if may_be_noise else 1.0
        gains = {}
        for arm, name in enumerate(self._levels):
            gain = gain_over(self._fit.scores, self._goal, self._picks, arm)
            gains[name] = replace(gain, std_err=inflation * gain.std_err)
        return _frame(gains, self._alpha)

    def _trees(self, depth: int, picks: Ints) -> tuple[Tree, Ints]:
        """The tree for everyone, and each person's arm by a tree that was grown without them."""
        fit = self._fit
        study = self._fit.study
        data = fit.cohort.covariates[list(fit.marginal[0].covariates.columns)]
        labelled = {name for name in data if is_categorical(data[name]) or fit.cohort.is_code(name)}
        rewards = study.weights[:, None] * self._goal.gains(fit.scores.balanced)
        # One odds ratio, say, passes a threshold only where the baseline is high enough.
        follows_baseline = bool(self._goal.threshold) and not fit.outcome.is_additive
        is_crossed = follows_baseline and np.ptp(picks) > 0 and not fit.options.is_split
        tree = fit_tree(data, labelled, rewards, depth if self._effect_varies or is_crossed else 0)
        picks = tree.pick(data)
        if tree.split is not None:
            seed = derive_seed(fit.options.seed, "trees")
            folds = assign_folds(study.arm, study.sampling.clusters, _TREE_FOLDS, seed)
            for fold in np.unique(folds):
                in_fold = folds == fold
                without_fold = fit_tree(data[~in_fold], labelled, rewards[~in_fold], depth)
                picks[in_fold] = without_fold.pick(data[in_fold])
        return tree, picks

    def _caveats(self) -> list[str]:
        study = self._fit.study
        held_out = (
            "Each person's arm was chosen without their outcome, so the figures are for this way "
            "of making a rule."
        )
        has_other_arms = (study.arm == study.n_arms).any()
        return [
            held_out if np.ptp(self._picks) else "",
            "'As observed' includes the other arms." if has_other_arms else "",
            f"{causal_assumptions(self._fit)}. A rule for expected gains can still harm some "
            "people.",
        ]

    def _verdict(self) -> list[str]:
        names = self._outcome.arm_names
        gains = self.gain_by_arm
        unbeaten = [name for name, low in zip(names, gains["ci_lower"], strict=True) if not low > 0]
        if not np.ptp(self._picks):
            arm = int(self._picks[0])
            verdict = (
                f"No rule was found that beats one arm for all, so everyone gets {names[arm]}."
            )
            if as_good := [name for name in unbeaten if name != names[arm]]:
                verdict += f" That is not clearly better than {joined(as_good, 'or')}."
        elif unbeaten:
            verdict = "No rule clearly beats one arm for all: this one is not shown to be better "
            verdict += f"than giving everyone {joined(unbeaten, 'or')}."
        else:
            given = [f"{names[arm]} to {share:.0%}" for arm, share in self._shares.items()]
            verdict = f"The rule gives {joined(given)} of people, and beats one arm for all."
        return [f"{self._aim} {verdict}", presenter_for(self._outcome).caution]

    def _rule_table(self) -> list[Table]:
        cohort = self._fit.cohort
        names = self._outcome.arm_names
        weights = self._fit.study.weights
        if self.tree is None:
            if len(names) == len(ARMS) or not np.ptp(self._picks):
                return []
            shares = [(names[arm], percent(share)) for arm, share in sorted(self._shares.items())]
            return [Table("The rule", ["Give", "share"], shares)]
        rows = []
        for path, arm in self.tree.leaves():
            answers = [split.holds(cohort.covariates) == answer for split, answer in path]
            share = weighted_mean(np.all([weights > 0, *answers], axis=0), weights)
            rows.append((_conditions(cohort, path), names[arm], percent(share)))
        return [Table("The rule", ["If", "give", "share"], rows, n_labels=2)]

    @property
    def finding(self) -> str:
        """The result, for a paper."""
        names = self._outcome.arm_names
        if not np.ptp(self._picks):
            return f"{self._aim} No rule did better than giving everyone {names[self._picks[0]]}."
        given = joined([f"{names[arm]} to {share:.0%}" for arm, share in self._shares.items()])
        arm = int(self.gain_by_arm["estimate"].to_numpy().argmin())
        value, lower, upper = self.gain_by_arm.iloc[arm][_ESTIMATE]
        gain = self._units.in_sentence(value, lower, upper, self._alpha)
        return (
            f"{self._aim} The rule gave {given} of participants. Over the best single arm, "
            f"{names[arm]}, it gained {gain}{'' if lower > 0 else ', which is no clear gain'}."
        )

    @property
    def _aim(self) -> str:
        """What counts as better, and any threshold."""
        goal = self._goal
        better = presenter_for(self._outcome).preference(goal.sign)
        if not goal.threshold:
            return better
        least = (
            f"{100 * goal.threshold:.12g} points" if self._units.is_risk else f"{goal.threshold:g}"
        )
        costly = joined(self._outcome.arm_names[1:], "or")
        return f"{better} To be worth it, {costly} must gain over {least}."

    def _values_table(self, best: int) -> Table:
        outcome = self._outcome
        rows = []
        reveals = has_small_event_count(self._fit)
        names = [f"Everyone gets {outcome.arm_names[arm]}" for arm in (CONTROL, best)]
        names += ["As observed", "The rule"]
        for name, (_, row) in zip(names, self.frame.iterrows(), strict=True):
            cell = revealing(self._units.mean_with_interval(*row[_ESTIMATE]), when=reveals)
            rows.append((name, percent(row["share_treated"]), cell))
        control, treated, *others = outcome.arm_names
        given = f"not given {control}" if others else f"given {treated}"
        header = ["", given, f"{presenter_for(outcome).words.mean} ({ci(self._alpha)})"]
        return Table(f"The outcome under each rule: {outcome.name}", header, rows)

    def _gains_table(self) -> Table:
        pairs = zip(self._outcome.arm_names, self.gain_by_arm.iterrows(), strict=True)
        rows = [
            (f"Everyone gets {name}", self._units.effect(*row[_ESTIMATE]))
            for name, (_, row) in pairs
            if row.any()
        ]
        net = ", net of the threshold" if self._goal.threshold else ""
        header = ["Over", f"gain{', points' * self._units.is_risk} ({ci(self._alpha)})"]
        return Table(f"The rule's gain per person{net}; above 0 is better", header, rows)


def read_goal(prefer: Any, threshold: Any, max_depth: Any) -> Goal:
    sign = read_preference(prefer)
    if not (is_number(threshold) and np.isfinite(threshold)):
        raise CMCError(f"threshold={echo(threshold)} must be a number, in the units of the effect.")
    if max_depth is not None:
        check_count("max_depth", max_depth, least=1)
        if max_depth > MOST_DEPTH:
            raise CMCError(f"max_depth is at most {MOST_DEPTH}. For a finer rule, omit it.")
    return Goal(sign, float(threshold))


def _frame(estimates: dict[Any, Estimate], alpha: float) -> pd.DataFrame:
    rows = [each.row(alpha) for each in estimates.values()]
    return pd.DataFrame(rows, list(estimates))[[*_ESTIMATE, "std_err"]]


def _range_words(steps: list[tuple[Split, bool]]) -> str:
    """The range that the answers leave of one number, as in "over 50 and up to 70"."""
    ends = []
    if lows := [split.cut for split, yes in steps if not yes]:
        ends.append(f"over {label(max(lows))}")
    if highs := [split.cut for split, yes in steps if yes]:
        ends.append(f"up to {label(min(highs))}")
    return " and ".join(ends)


def _conditions(cohort: Cohort, path: list[tuple[Split, bool]]) -> str:
    """One phrase for each column on the way to a leaf."""
    phrases = []
    for name in dict.fromkeys(split.column for split, _ in path):
        steps = [(split, yes) for split, yes in path if split.column == name]
        column = cohort.covariates[name]
        values = column.drop_duplicates().dropna().sort_values().to_frame()
        first_split, _ = steps[0]
        if first_split.levels or len(values) <= 2:
            on_path = np.all([split.holds(values) == yes for split, yes in steps], axis=0)
            words = cohort.label.flag_words(name, values[name])
            kept = [words.get(value, label(value)) for value in values[name][on_path]]
            parts = [joined(kept, "or")] if kept else []
        else:
            parts = [_range_words(steps)]
        # A missing value answers no to every split.
        if column.hasnans and not any(yes for _, yes in steps):
            parts.append("missing")
        phrases.append(f"{cohort.label(name)} is {' or '.join(parts)}")
    return "; ".join(phrases) or "anyone"
