"""The data sets that ship with the package."""

from importlib.resources import files

import pandas as pd

from cmcstats.errors import check_choice


def load(name: str) -> pd.DataFrame:
    """Load a bundled data set, with no download.

    Parameters
    ----------
    name : {"nhefs", "thornton_hiv"}
        The NHEFS cohort of smokers, or Thornton's trial of cash incentives to collect an HIV
        test result. Missing values are kept.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> from cmcstats import datasets
    >>> datasets.load("nhefs").shape
    (1629, 67)
    """
    check_choice("name", name, ("nhefs", "thornton_hiv"))
    with (files("cmcstats_data") / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file)
