"""What columns, terms and arms are called in print. Frames keep the data's own names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from cmcstats.data.read.frames import suggestion
from cmcstats.data.read.labels import key
from cmcstats.errors import CMCError, listing

# A level in a design column's name, as in sex[T.Male].
_LEVEL = re.compile(r"\[(?:T\.)?(.*?)\](?=:|$)")


@dataclass(frozen=True)
class Names:
    labels: dict[str, str] = field(default_factory=dict)

    @classmethod
    def checked(cls, labels: Any, known: Sequence[str]) -> "Names":
        if labels is None:
            return cls()
        if not (
            hasattr(labels, "items") and all(isinstance(text, str) for _, text in labels.items())
        ):
            raise CMCError("labels= takes columns and their names, as in {'wt': 'Weight (kg)'}.")
        given = {str(name): text.strip() for name, text in labels.items()}
        if unknown := sorted(given.keys() - set(known)):
            hint = suggestion(unknown[0], known)
            raise CMCError(
                f"labels= has {listing(unknown)}, but the data has no such column.{hint}"
            )
        return cls({name: text for name, text in given.items() if text})

    def __call__(self, name: str) -> str:
        """The printed name of a column, or of an expression with its columns' labels put in."""
        if name in self.labels:
            return self.labels[name]
        if match := re.fullmatch(r"(?:I|C)\(([^(),]*)\)", name):
            name = match[1]
        name = re.sub(r"\bnp\.(?=\w+\()", "", name)
        if not self.labels or (name.isidentifier() and name not in self.labels):
            return name
        columns = "|".join(map(re.escape, sorted(self.labels, key=len, reverse=True)))
        whole_name = rf"""(?<![\w.'"])`?({columns})`?(?![\w'"(])"""
        return re.sub(whole_name, lambda match: self.labels[match[1]], name)

    def term(self, name: str) -> str:
        """The printed name of a design column: "age:sex[T.Male]" gives "age by sex: Male"."""
        pieces = _LEVEL.split(name)
        parts = pieces[::2]
        levels = [f": {level}" for level in pieces[1::2]]
        factors = [" by ".join(map(self, self._factors(part.removeprefix(":")))) for part in parts]
        return " by ".join(f + level for f, level in zip(factors, [*levels, ""], strict=True) if f)

    def level(self, name: str, level: str) -> str:
        """The printed name of a column's level. For 1, yes or true, it is the column's alone."""
        return self(name) if key(level) == "1" else f"{self(name)}: {level}"

    def flag_words(self, name: str, values: Iterable[Any]) -> dict[Any, str]:
        """The words for 0 and 1 in a labelled column that has just those values; else empty."""
        return {0: "no", 1: "yes"} if name in self.labels and set(values) == {0, 1} else {}

    def arms(self, name: str, every_level: Sequence[str], n_coded: int) -> tuple[str, ...]:
        """The printed names of the arms. Numbers, and yes and no, also get their column's name."""
        levels = every_level[:n_coded]
        keys = [key(level) for level in levels]
        own = self(name)
        if not any(key.lstrip("-").replace(".", "", 1).isdigit() for key in keys):
            return tuple(levels)
        if name not in self.labels:
            return tuple(f"{own} = {level}" for level in levels)
        if set(map(key, every_level)) != {"0", "1"}:
            return tuple(f"{own} {level}" for level in levels)
        inside = own[0].lower() + own[1:] if own[1:2].islower() else own
        return tuple(own if each == "1" else f"No {inside}" for each in keys)

    def _factors(self, part: str) -> list[str]:
        return [part] if part in self.labels else part.split(":")
