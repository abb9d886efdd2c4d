"""A validation as a report, under the headings of TRIPOD+AI."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

from cmcstats.display import small_cells
from cmcstats.display.document import Document
from cmcstats.display.figures import Figure
from cmcstats.display.small_cells import Text, join, join_with_and, phrase
from cmcstats.display.tables import Summary, Table
from cmcstats.display.wording import joined, level
from cmcstats.fitting.fit import Analysis
from cmcstats.reports.disclosure import has_small_event_count
from cmcstats.reports.kinds import presenter_for
from cmcstats.reports.paper.methods import covariate_names, missing_data, versions
from cmcstats.reports.paper.references import References
from cmcstats.reports.text import settings
from cmcstats.reports.text.flow import flow_paragraph
from cmcstats.reports.text.follow_up import outcomes_table

_CAPTIONS = {
    "arms": "Observed against predicted outcomes in each arm, with pointwise bands",
    "effects": "Observed against predicted effects, by quarter of the prediction",
    "decisions": "Net benefit of following the model, with a pointwise band",
}
_FOR_THE_AUTHORS = [
    ("Data and setting", "The source, the dates, the centres, and who was eligible"),
    ("Treatments", "What each arm received, and any other treatment"),
    ("Outcome and predictors", "How and when each was measured, and whether blind"),
    ("Differences", "From the model's own study, in setting, eligibility and measurement"),
    ("Sample size", "How it was arrived at"),
    ("Fairness", "Results in social and demographic groups: validate each with subset="),
    ("Discussion", "Limitations, and how the model would be used in care"),
    ("Open science", "Ethics, funding, conflicts, protocol, registration, data and code"),
    ("Patients and the public", "Any part that they had"),
]


@dataclass(frozen=True)
class Account:
    """The words on the model, the people and the methods. It holds nobody's row.

    Where `has_few_events`, the measures would give away how few.
    """

    model: str
    people: str
    flow: Text
    outcomes: Table
    methods: list[Text]
    cite: References
    has_few_events: bool

    @classmethod
    def of(cls, fit: Analysis, origin: str, alpha: float, *, is_external: bool) -> "Account":
        kind = "a randomised trial" if fit.options.trial else "an observational study"
        people = f"We tested it on {len(fit.study):,} other people, in {kind}."
        if not is_external:
            people = (
                "Each of them was predicted by models that did not see them. The average effect "
                "agrees by design, and other people would be a harder test."
            )
        cite = References()
        outcome = fit.outcome
        contrast = presenter_for(outcome).contrast
        return cls(
            model=f"The model predicts {outcome.name} with {contrast}.",
            people=f"{origin} {people}",
            flow=flow_paragraph(fit.cohort),
            outcomes=outcomes_table(fit, alpha),
            methods=[_on_scores(fit, cite), _on_measures(fit, alpha, cite)],
            cite=cite,
            has_few_events=has_small_event_count(fit),
        )

    def document(
        self, check: Summary, tables: dict[str, Table], pictures: dict[str, Callable[..., Figure]]
    ) -> Document:
        document = Document(check.title)
        document.heading("Abstract")
        document.text(f"{self.model} {self.people}", join(" ", check.content.lead))
        document.heading("Methods")
        cite = deepcopy(self.cite)
        on_use = ""
        if "decisions" in pictures:
            on_use = f"Clinical use was judged by the net benefit {cite('net benefit')}."
        document.text(*self.methods, " ".join([on_use, *check.notes[1:]]).strip())
        document.heading("Results")
        document.heading("Participants", 2)
        document.text(self.flow)
        if "case mix" in tables:
            document.table(tables["case mix"])
        document.table(self.outcomes)
        headings = {"arms": "Outcomes", "effects": "Effects", "decisions": "Clinical use"}
        for name, draw in pictures.items():
            document.heading(headings[name], 2)
            if self.has_few_events and name == "arms":
                document.text("An arm has so few events that these figures would reveal them.")
                continue
            document.table(tables[name])
            document.figure(_CAPTIONS[name], draw)
        document.heading("For the authors to add")
        document.text(f"TRIPOD+AI {cite('tripod')} also asks for what the data cannot say.")
        document.table(Table("", [], _FOR_THE_AUTHORS), "Items still to be written")
        document.text(f"{small_cells.NOTE} Software: {versions()}.", is_note=True)
        document.heading("References")
        document.text(*cite.entries, is_note=True)
        return document


def _on_scores(fit: Analysis, cite: References) -> Text:
    covariates = covariate_names(fit.cohort)
    study = fit.study
    modelled = ["the outcome"]
    modelled += ["the treatment"] * (settings.propensity(fit.options) == "estimated")
    modelled += ["loss to follow-up"] * any(study.n_lost)
    modelled += ["censoring"] * (study.censored_times is not None)
    sentences: list[Text] = [
        "The model's predictions were frozen, and judged against doubly robust (augmented inverse",
        f"probability weighted) scores {cite('aipw')}, from cross-fitted models of",
        f"{joined(modelled)} in these people. Those used {covariates or 'no covariates'}.",
        f"The propensity was {settings.propensity(fit.options)}.",
        *missing_data(fit.cohort, len(fit.pooled.drawn), cite),
    ]
    if design := settings.design(fit.cohort, fit.options):
        sentences.append(phrase("The analysis used ", join_with_and(design), "."))
    return join(" ", sentences)


def _on_measures(fit: Analysis, alpha: float, cite: References) -> str:
    of_arms = "its bias, calibration slope, R squared and the coverage of its prediction intervals"
    if not fit.outcome.has_intervals:
        of_arms = "observed over expected events, the calibration slope, C and the Brier score"
    return (
        f"For each arm, weighted to resemble everyone, we report {of_arms}, with a natural spline "
        "for the calibration curve. For the effect, we compared the mean score with the mean "
        "prediction, regressed the scores on the predictions with precision weights, and measured "
        "the ranking by the area under the targeting operator characteristic curve (AUTOC) "
        f"{cite('rate')}. Intervals are at {level(alpha)}, from influence functions."
    )
