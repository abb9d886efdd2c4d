"""The works that a report may cite, numbered in the order in which it does."""

_WORKS = {
    "aipw": "Robins JM, Rotnitzky A, Zhao LP. Estimation of regression coefficients when some "
    "regressors are not always observed. J Am Stat Assoc 1994;89:846-66.",
    "cross-fitting": "Chernozhukov V, Chetverikov D, Demirer M, et al. Double/debiased machine "
    "learning for treatment and structural parameters. Econom J 2018;21:C1-68.",
    "censoring": "Cui Y, Kosorok MR, Sverdrup E, Wager S, Zhu R. Estimating heterogeneous "
    "treatment effects with right-censored data via causal survival forests. J R Stat Soc "
    "Series B 2023;85:179-211.",
    "imputation": "Rubin DB. Multiple Imputation for Nonresponse in Surveys. Wiley, 1987.",
    "dunnett": "Dunnett CW. A multiple comparison procedure for comparing several treatments with "
    "a control. J Am Stat Assoc 1955;50:1096-121.",
    "overlap": "Li F, Morgan KL, Zaslavsky AM. Balancing covariates via propensity score "
    "weighting. J Am Stat Assoc 2018;113:390-400.",
    "path": "Kent DM, Paulus JK, van Klaveren D, et al. The Predictive Approaches to Treatment "
    "effect Heterogeneity (PATH) Statement. Ann Intern Med 2020;172:35-45.",
    "e-value": "VanderWeele TJ, Ding P. Sensitivity analysis in observational research: "
    "introducing the E-value. Ann Intern Med 2017;167:268-74.",
    "bounds": "Dorn J, Guo K, Kallus N. Doubly-valid/doubly-sharp sensitivity analysis for causal "
    "inference with unmeasured confounding. arXiv:2112.11449, 2021.",
    "conformal": "Jonkers J, Verhaeghe J, Van Wallendael G, Duchateau L, Van Hoecke S. Conformal "
    "Monte Carlo meta-learners for predictive inference of individual treatment effects. "
    "arXiv:2402.04906, 2024.",
    "rate": "Yadlowsky S, Fleming S, Shah N, Brunskill E, Wager S. Evaluating treatment "
    "prioritization rules via rank-weighted average treatment effects. arXiv:2111.07966, 2021.",
    "compliers": "Angrist JD, Imbens GW, Rubin DB. Identification of causal effects using "
    "instrumental variables. J Am Stat Assoc 1996;91:444-55.",
    "doses": "Kennedy EH, Ma Z, McHugh MD, Small DS. Non-parametric methods for doubly robust "
    "estimation of continuous treatment effects. J R Stat Soc Series B 2017;79:1229-45.",
    "conformal doses": "Verhaeghe J, Jonkers J, Van Hoecke S. Conformal prediction for "
    "dose-response models with continuous treatments. arXiv:2409.20412, 2024.",
    "tripod": "Collins GS, Moons KGM, Dhiman P, et al. TRIPOD+AI statement. BMJ 2024;385:e078378.",
    "net benefit": "Vickers AJ, Kattan MW, Sargent DJ. Method for evaluating prediction models "
    "that apply the results of randomized trials to individual patients. Trials 2007;8:14.",
}


class References:
    def __init__(self) -> None:
        self._cited: list[str] = []

    def __call__(self, work: str) -> str:
        """The citation, as "[2]"."""
        if work not in self._cited:
            self._cited.append(work)
        return f"[{self._cited.index(work) + 1}]"

    @property
    def entries(self) -> list[str]:
        return [f"{place}. {_WORKS[work]}" for place, work in enumerate(self._cited, start=1)]
