from cmcstats import cmc, datasets

df = datasets.load("nhefs")
df["months"] = (12 * (df["yrdth"] - 83) + df["modth"]).fillna(120)
df["habit"] = df["qsmk"].map({0: "smoking", 1: "quitting"})
formula = "Surv(months, death) ~ age + sex + race + smokeintensity + wt71 | habit"
res = cmc(formula, df, treated="quitting", horizon=120)

patient = {"age": 62, "sex": 0, "race": 0, "smokeintensity": 30, "wt71": 80}
print(res.explain(patient, prefer="lower"))
print(res.summary())
