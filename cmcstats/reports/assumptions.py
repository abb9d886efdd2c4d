"""The causal assumptions on which a fit's results rest."""

from cmcstats.display.wording import joined
from cmcstats.fitting.fit import Analysis


def causal_assumptions(fit: Analysis) -> str:
    """A sentence with no full stop, such as "Assumes random allocation"."""
    parts = ["random allocation"] if fit.options.trial else ["no unmeasured confounding", "overlap"]
    gaps = {"outcomes": any(fit.study.n_lost), "covariates": fit.pooled.is_imputed}
    if missing := [name for name, is_missing in gaps.items() if is_missing]:
        parts.append(f"{missing[0] if len(missing) == 1 else 'values'} missing at random")
    if fit.study.censored_times is not None:
        parts.append("independent censoring")
    return f"Assumes {joined(parts)}"
