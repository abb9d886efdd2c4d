"""The replication's pictures."""

from itertools import cycle

from matplotlib.figure import Figure

_COLOURS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9", "#222222"]
_GUIDE = {"color": "#777777", "linestyle": "--", "linewidth": 0.9}


def save(folder, results, variants, meta, weighted):
    at_90 = results.query("level == 0.9 and rho == 0")
    rivals = [variants[0], *meta, *weighted]
    pictures = {
        "methods": _by_method(at_90, [*variants, *meta, *weighted]),
        "levels": _curves(results.query("rho == 0"), rivals, "level", "Nominal coverage", slope=1),
        "correlation": _curves(results.query("level == 0.9"), variants, "rho", "True rho", slope=0),
        "scores": _score_distributions(results, meta),
    }
    for name, figure in pictures.items():
        figure.savefig(folder / f"{name}.png", dpi=90)


def _panels(results):
    figure = Figure(figsize=(10, 6), layout="constrained")
    grid = figure.subplots(2, 3, sharex=True, sharey=True).flat
    panels = list(zip(grid, results.groupby("setup"), strict=False))
    for ax, (setup, _) in panels:
        ax.set_title(setup, fontsize="medium")
        ax.spines[["top", "right"]].set_visible(False)
    return figure, [(ax, runs) for ax, (_, runs) in panels]


def _finish(figure, x, y):
    figure.supxlabel(x, fontsize="medium")
    figure.supylabel(y, fontsize="medium")
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(
        handles,
        labels,
        loc="outside upper center",
        ncols=7 if len(labels[0]) < 12 else 3,
        frameon=False,
    )
    return figure


def _by_method(results, methods):
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    cover, width = figure.subplots(1, 2, sharey=True)
    for ax, measure, label in ((cover, "cover", "Coverage"), (width, "width", "Mean width")):
        values = [results.loc[results["method"] == name, measure].dropna() for name in methods]
        ax.boxplot(values, orientation="horizontal", showfliers=False)
        ax.set(xlabel=label, yticks=range(1, len(methods) + 1), yticklabels=methods)
    cover.axvline(0.9, **_GUIDE)
    cover.invert_yaxis()
    return figure


def _curves(results, methods, along, label, slope):
    figure, panels = _panels(results)
    for ax, runs in panels:
        ax.axline((0.9, 0.9), slope=slope, **_GUIDE)
        for name, colour, marker in zip(methods, _COLOURS, cycle("os^vDPX")):
            means = runs[runs["method"] == name].groupby(along)["cover"].mean()
            ax.plot(means, color=colour, marker=marker, markersize=4, linewidth=1, label=name)
    return _finish(figure, label, "Coverage of true effects")


def _score_distributions(results, meta):
    figure, panels = _panels(results)
    for ax, runs in panels:
        for name, colour in zip(meta, _COLOURS, strict=False):
            means = runs[runs["method"] == f"{name} scores"].groupby("level")
            for column, line, kind in (
                ("pseudo_score", "-", "pseudo-outcome"),
                ("true_score", ":", "true effect"),
            ):
                scores = means[column].mean()
                ax.plot(scores, scores.index, line, color=colour, label=f"{name}, {kind}")
        ax.set_xlim(-8, 6)
    return _finish(figure, "Conformity score", "Cumulative share")
