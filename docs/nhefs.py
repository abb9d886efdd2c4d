from cmcstats import cmc, datasets

covariates = "sex + race + age + C(education) + smokeintensity + smokeyrs + C(exercise) + C(active)"
res = cmc(f"wt82_71 ~ {covariates} + wt71 | qsmk", data=datasets.load("nhefs"))
print(res.summary())
