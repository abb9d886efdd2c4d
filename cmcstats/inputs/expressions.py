"""One factor of a formula, such as `age` or `np.log(dose)`, evaluated under guard."""

import ast
import copy
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from formulaic.utils.stateful_transforms import stateful_eval

from cmcstats.errors import CMCError, listing
from cmcstats.inputs.labels import label
from cmcstats.inputs.scope import Scope


@dataclass(frozen=True)
class Expression:
    """`code` refers to columns by the aliases in `columns`; `name` is what the user wrote.

    `state` holds what transforms such as `center` learn from the first data that they see.
    """

    name: str
    code: str
    columns: dict[str, str]
    scope: Scope
    state: dict[str, Any] = field(default_factory=dict)

    @property
    def is_column(self) -> bool:
        return self.code in self.columns.values()

    @property
    def labelled(self) -> set[str]:
        """The columns whose text is labels here, even if it looks like numbers."""
        return {name for name, _ in self._uses_as_labels()}

    def learn(self, data: pd.DataFrame) -> pd.DataFrame:
        for name, texts in self._uses_as_labels():
            levels = list(data[name].unique()) if texts else []
            if texts and not set(texts) & set(levels):
                raise CMCError(
                    f"The term {self.name} looks for the text {listing(texts)}, but {name!r} has "
                    f"{'' if data[name].dtype == 'category' else 'the numbers '}"
                    f"{listing(map(label, levels))}. Correct the term or the column."
                )
        self.state.clear()
        return self._evaluate(data, self.state)

    def evaluate(self, data: pd.DataFrame) -> pd.DataFrame:
        return self._evaluate(data, copy.deepcopy(self.state))

    def depends_on_other_rows(self, data: pd.DataFrame, values: pd.DataFrame) -> bool:
        """Whether a person alone gets another value than among the rest, as with x - x.mean()."""
        if self.is_column:
            return False
        first = values.iloc[:, 0]
        ranks = pd.factorize(first)[0] if first.dtype == "category" else first.to_numpy()
        for row in {0, len(data) - 1, int(ranks.argmin()), int(ranks.argmax())}:
            try:
                alone, among = self.evaluate(data.iloc[[row]]).to_numpy(), values.iloc[[row]]
            except CMCError:
                return True
            if first.dtype == "category":
                same = np.array_equal(alone, among.to_numpy())
            else:
                tolerance = 1e-8 * float(np.abs(ranks).max())
                same = alone.shape == among.shape and np.allclose(alone, among, atol=tolerance)
            if not same:
                return True
        return False

    def _uses_as_labels(self) -> Iterator[tuple[str, list[str]]]:
        """Columns inside C(), before .str, or matched against text, each with that text."""
        names = {alias: name for name, alias in self.columns.items()}
        for node in ast.walk(ast.parse(self.code)):
            match node:
                case ast.Call(ast.Name("C"), [ast.Name(alias), *_]) | ast.Attribute(
                    ast.Name(alias), "str"
                ) if alias in names:
                    yield names[alias], []
                case (
                    ast.Compare(ast.Name(alias), _, [other])
                    | ast.Compare(other, _, [ast.Name(alias)])
                    | ast.Call(
                        ast.Attribute(ast.Name(alias), "eq" | "ne" | "isin" | "map" | "replace"),
                        [other, *_],
                    )
                ) if alias in names and (texts := self._texts(other)):
                    yield names[alias], texts

    def _texts(self, node: ast.expr) -> list[str]:
        """The text in a literal or a notebook's variable: itself, its items or its keys."""
        try:
            value = ast.literal_eval(node)
        except ValueError:
            value = self.scope.variables.get(ast.unparse(node))
        items = value if isinstance(value, list | tuple | set | dict) else [value]
        return [item for item in items if isinstance(item, str)]

    def _evaluate(self, data: pd.DataFrame, state: dict[str, Any]) -> pd.DataFrame:
        """Float columns, or one categorical column. `data` has no missing values."""
        columns = {alias: data[name].reset_index(drop=True) for name, alias in self.columns.items()}
        if self.is_column:
            return columns[self.code].to_frame()
        try:
            with np.errstate(all="ignore"):
                result = stateful_eval(self.code, self.scope.variables | columns, {}, state, None)
            values = _tabulate(result)
        except Exception as error:
            hint = " Try extrapolation='clip'." if "bounds" in str(error) else ""
            raise CMCError(f"The term {self.name} cannot be computed: {error}{hint}") from error
        if len(values) != len(data):
            raise CMCError(f"The term {self.name} must give one value for each row.")
        if count := (values.isna() | values.isin([np.inf, -np.inf])).any(axis=1).sum():
            raise CMCError(
                f"The term {self.name} is undefined or infinite in {count} rows whose columns "
                "are complete, as with the log of 0. Change the term, or correct those rows."
            )
        return values


def _tabulate(result: Any) -> pd.DataFrame:
    metadata = getattr(result, "__formulaic_metadata__", None)
    result = getattr(result, "__wrapped__", result)
    if isinstance(result, dict):
        result = {k: v for k, v in result.items() if not str(k).startswith("__")}
    values = pd.DataFrame(result).reset_index(drop=True)
    declared = metadata is not None and metadata.kind.value == "categorical"
    if declared or values.dtypes.iloc[0].kind not in "biuf":
        return values.astype("category")
    return values.astype(float)
