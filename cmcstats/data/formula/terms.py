"""Refuse terms that quietly mean something else than what was written."""

import numpy as np
import pandas as pd

from cmcstats.data.formula.expressions import Expression, Match
from cmcstats.data.read.codes import in_formula, missing_values
from cmcstats.data.read.columns import all_levels, is_categorical, read_operand
from cmcstats.data.read.frames import Frame
from cmcstats.data.read.labels import label
from cmcstats.data.read.numbers import MOST_EXACT
from cmcstats.errors import CMCError, is_number, listing

_ROWS_AT_AN_END = 100
_MOSTLY_BLANK = 0.1


def check_matches(term: Expression, data: pd.DataFrame, frame: Frame) -> None:
    """Each label that a term looks for must be in its column, if only in rows left out."""
    for match in term.matches():
        subject = match.subject
        if not (subject.is_column or any(isinstance(item, str) for item in match.items)):
            continue
        column = subject.learn(data).iloc[:, 0]
        has_text = is_categorical(column) and column.cat.categories.inferred_type == "string"
        wrong = [item for item in match.items if isinstance(item, str) != has_text]
        if has_text and not wrong:
            wrong = _absent(match, column, data, frame)
        if wrong and (match.needs_all or len(wrong) == len(match.items)):
            kind = "the text" if isinstance(wrong[0], str) else "the number"
            raise CMCError(
                f"The term {term.name} looks for {kind} {listing(wrong)}, but {subject.name!r} has "
                f"{_values(column)}. Correct the term or the column."
            )
        if match.needs_all and any(is_number(i) and abs(i) >= MOST_EXACT for i in match.items):
            raise CMCError(
                f"The term {term.name} looks for a number too long for a float. Put it in quotes."
            )


def check_varies(term: Expression, data: pd.DataFrame, values: pd.DataFrame, frame: Frame) -> None:
    """Refuse a term that is constant though its columns vary, unless the choice of rows did it."""
    sources = data[list(term.columns)]
    if term.is_column or _varies(values) or not _varies(sources):
        return
    try:
        if _varies(_for_everyone(term, data, frame)):
            return
    except CMCError:
        return  # The rows that were left out need not be readable.
    held = "; ".join(f"{name!r} has {_values(sources[name])}" for name in sources)
    raise CMCError(f"The term {term.name} is the same for everyone: {held}. Correct or drop it.")


def depends_on_other_rows(term: Expression, data: pd.DataFrame, values: pd.DataFrame) -> bool:
    """Whether a person's value changes with their company, as with x - x.mean()."""
    if term.is_column:
        return False
    companies = [np.array([0]), np.array([len(data) - 1])]
    for column in (values.iloc[:, 0], *(data[name] for name in term.columns)):
        order = np.argsort(column.cat.codes if is_categorical(column) else column.to_numpy())
        size = min(_ROWS_AT_AN_END, len(order) // 2 + 1)
        companies += [order[:1], order[-1:], order[:size], order[-size:]]
    for rows in companies:
        try:
            apart = term.evaluate(data.iloc[rows])
            among = values.iloc[rows]
        except CMCError:
            return True
        if apart.shape != among.shape or not _agree(apart, among, values):
            return True
    return False


def refuse_hidden_codes(term: Expression, data: pd.DataFrame) -> None:
    """Refuse a term that takes a code for a missing value for an answer.

    In smoker == "Yes", those who refused to say would count as not smoking.
    """
    if term.is_column:
        return
    named = {label(item) for match in term.matches() for item in match.items}
    named |= set(map(label, term.numbers))
    for name in [name for name in term.columns if name not in term.vouched]:
        codes = [code for code in missing_values(data[name]) if code not in named]
        if not codes:
            continue
        is_code = data[name].map(label).isin(codes)
        if not term.is_known(data.assign(**{name: data[name].mask(is_code)})).all():
            remedy = "rename it" if is_categorical(data[name]) else in_formula(name)
            raise CMCError(
                f"{name!r} has {listing(codes)} in {is_code.sum()} rows, which looks like a code "
                f"for a missing value, and {term.name} would take it for an answer. Set it to NaN. "
                f"If it is real, {remedy}."
            )


def refuse_flag_or_blank(data: pd.DataFrame, gaps: pd.DataFrame, *, is_response: bool) -> None:
    """Refuse a column that is only "Y" or blank: dropping its `gaps` would keep only the Ys."""
    for name, column in data.items():
        n_blank = int(gaps[name].sum())
        allowed = 0 if is_response else _MOSTLY_BLANK * len(column)
        if n_blank > allowed and column.nunique() == 1:
            raise CMCError(
                f"{name!r} has only the value {label(column.dropna().iloc[0])!r}, and {n_blank} "
                "blank cells, which were read as missing. If a blank means no, fill it in first."
            )


def _for_everyone(term: Expression, data: pd.DataFrame, frame: Frame) -> pd.DataFrame:
    """The term in all of the frame's rows, even those that the fit leaves out."""
    columns = {
        name: read_operand(name, frame[name], text_as_labels=is_categorical(data[name]))
        for name in term.columns
    }
    everyone = pd.DataFrame(columns)
    return term.evaluate(everyone[term.is_known(everyone)])


def _absent(match: Match, column: pd.Series, data: pd.DataFrame, frame: Frame) -> list:
    """The labels that a `match` looks for, and that no row of the whole frame has."""
    absent = [item for item in match.items if item not in column.cat.categories]
    if not absent:
        return []
    subject = match.subject
    if subject.is_column:
        whole = frame[subject.name]
    else:
        whole = _for_everyone(subject, data, frame).iloc[:, 0]
    known = set(all_levels(subject.name, whole))
    return [item for item in absent if item not in known]


def _agree(apart: pd.DataFrame, among: pd.DataFrame, everyone: pd.DataFrame) -> bool:
    if is_categorical(among.iloc[:, 0]) or is_categorical(apart.iloc[:, 0]):
        return np.array_equal(apart.to_numpy(), among.to_numpy())
    tolerance = 1e-8 * float(everyone.iloc[:, 0].abs().max())
    return np.allclose(apart, among, rtol=1e-8, atol=tolerance)


def _varies(table: pd.DataFrame) -> bool:
    columns = (column.dropna() for _, column in table.items())
    return any((column != column.iloc[0]).any() for column in columns if len(column))


def _values(column: pd.Series) -> str:
    if is_categorical(column):
        return listing(map(label, column.dropna().drop_duplicates().sort_values()))
    if column.dtype.kind in "mM":
        return f"the times {column.min()} to {column.max()}"
    if column.nunique() > 8:
        return f"the numbers {column.min():g} to {column.max():g}"
    return f"the numbers {listing(map(label, np.unique(column.dropna())))}"
