"""The inputs of some new people, beside those of the study that a model came from."""

import numpy as np
import pandas as pd

from cmcstats.data.naming import Names
from cmcstats.data.read.labels import label
from cmcstats.display.small_cells import FEWEST, HIDDEN, Count, is_small, revealing
from cmcstats.display.tables import Row, Table
from cmcstats.display.wording import number
from cmcstats.sharing.saved import Levels, Numbers

_COLUMNS = ["variable", "level", "study", "study_sd", "new", "new_sd", "smd", "n", "n_beyond"]


def case_mix_frame(inputs: dict[str, Numbers | Levels], covariates: pd.DataFrame) -> pd.DataFrame:
    """A row for each number, with means, and for each level, with shares. None is weighted."""
    records = []
    for name, described in inputs.items():
        column = covariates[name].dropna()
        if isinstance(described, Numbers):
            n_beyond = int((~column.between(described.low, described.high)).sum())
            moments = described.mean, described.sd, column.mean(), column.std()
            records.append((name, "", *moments, _smd(*moments), len(column), n_beyond))
            continue
        counts = column.value_counts().rename(label)
        levels = list(described.shares)
        for level in levels[1:] if len(levels) == 2 and not described.has_unnamed else levels:
            count = int(counts.get(level, 0))
            old, new = described.shares[level], count / max(len(column), 1)
            smd = _smd(old, np.sqrt(old * (1 - old)), new, np.sqrt(new * (1 - new)))
            records.append((name, level, old, np.nan, new, np.nan, smd, count, 0))
    return pd.DataFrame(records, columns=_COLUMNS)


def case_mix_table(frame: pd.DataFrame, names: Names, n_people: int) -> Table:
    rows: list[Row] = []
    for row in frame.to_dict("records"):
        name = row["variable"]
        if row["level"]:
            cells = [f"{row[part]:.0%}" for part in ("study", "new")]
            reveals = is_small(row["n"]) or is_small(n_people - row["n"])
            title = f"{names(name)}: {row['level']}"
        else:
            scale = 10 * row["study_sd"]
            cells = [
                f"{number(row[part], scale)} ({number(row[f'{part}_sd'], scale)})"
                for part in ("study", "new")
            ]
            cells[1] = cells[1] if row["n"] >= FEWEST else HIDDEN
            reveals = row["n"] < FEWEST
            title = names(name)
        new, smd = (revealing(cell, when=reveals) for cell in (cells[1], number(row["smd"], 1)))
        rows.append([title, cells[0], new, smd, Count(row["n_beyond"]) if row["n_beyond"] else ""])
    header = ["", "model's study", "these people", "SMD", "out of range"]
    note = "Mean (SD) or share, with no weights. SMD: standardised mean difference."
    return Table("Case mix", header, rows, note=note)


def _smd(old: float, old_sd: float, new: float, new_sd: float) -> float:
    pooled = np.sqrt((old_sd**2 + new_sd**2) / 2)
    return (new - old) / pooled if pooled > 0 else np.nan
