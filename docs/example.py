from cmcstats import cmc, datasets

df = datasets.simulate("nie_wager_b", 2000)
res = cmc("y ~ x1 + x2 | w", data=df, learner="T")
print(res.summary())

person = {"x1": 1.5, "x2": 0}
res.plot_distribution(person)
res.calculator("model.html", prefer="higher")
