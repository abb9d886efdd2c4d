"""Freeze a file of each kind, with its answers: python -m tests.sharing.freeze.

Run it once for a new format. It never replaces a file, since every release must open them all.
"""

import warnings

import numpy as np
import pandas as pd

from cmcstats import CMCWarning, load
from cmcstats.sharing.file import FORMAT
from tests.sharing.cases import FITS, FROZEN, answers, fitted

if __name__ == "__main__":
    warnings.simplefilter("ignore", CMCWarning)
    for kind in FITS:
        path = FROZEN / f"{kind}.format-{FORMAT}.json"
        if not path.exists():
            fitted(kind).save(path)
            expected = answers(load(path), pd.read_csv(FROZEN / "people.csv"))
            np.savetxt(path.with_suffix(".txt"), expected, "%.10g")
