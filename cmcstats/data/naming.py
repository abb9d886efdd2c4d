"""What columns, terms and arms are called in print. Frames keep the data's own names."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cmcstats.data.read.frames import suggestion
from cmcstats.data.read.labels import key
from cmcstats.errors import CMCError, listing

# A level in a design column's name, as in sex[T.Male].
_LEVEL = re.compile(r"\[(?:T\.)?(.*?)\](?=:|$)")
# The proper names that most often start a label in medicine.
_NAMES = re.compile(
    r"(African|American|Apgar|Asian|Barthel|Beck|Black|Breslow|Charlson|Child-|Cockcroft|Crohn|"
    r"Elixhauser|European|Framingham|Glasgow|Gleason|Hamilton|Hispanic|Hodgkin|Karnofsky|Killip|"
    r"Latin|Likert|Medica(re|id)|Mediterranean|New York|Rankin|Tanner|Townsend|Wells|White$|"
    r"Alzheimer|Parkinson|Down syndrome|Kaposi|Ebola|Zika)(?![a-z]{2})"
)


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
        if not self.labels or re.fullmatch(r"[\w -]+", name):
            return name
        columns = "|".join(map(re.escape, sorted(self.labels, key=len, reverse=True)))
        whole_name = rf"""(?<![\w.'"])`?({columns})`?(?![\w'"(])"""
        return re.sub(whole_name, lambda match: self.labels[match[1]], name)

    def in_sentence(self, name: str) -> str:
        """The printed name, with a label's first capital in lower case.

        Abbreviations and people's names keep theirs. So do all, if any label is in lower case.
        """
        if any(text.partition(" ")[0].islower() for text in self.labels.values()):
            return self(name)
        return Names({column: _lowered(text) for column, text in self.labels.items()})(name)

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

    def event(self, name: str, level: str) -> str:
        """The same, within a sentence."""
        own = self.in_sentence(name)
        return own if key(level) == "1" else f"{own}: {level}"

    def flag_words(self, name: str, values: Iterable[Any]) -> dict[Any, str]:
        """The words for False and True, or for 0 and 1 in a labelled column; else empty."""
        values = set(values)
        is_flag = name in self.labels or all(isinstance(each, bool | np.bool_) for each in values)
        return {0: "no", 1: "yes"} if is_flag and values == {0, 1} else {}

    def arms(self, name: str, every_level: Sequence[str], n_coded: int) -> tuple[str, ...]:
        """The printed names of the arms. Numbers, and yes and no, also get their column's name."""
        levels = every_level[:n_coded]
        keys = [key(level) for level in levels]
        own = self.in_sentence(name)
        if not any(key.lstrip("-").replace(".", "", 1).isdigit() for key in keys):
            return tuple(levels)
        if name not in self.labels:
            return tuple(f"{own} = {level}" for level in levels)
        if set(map(key, every_level)) != {"0", "1"}:
            return tuple(f"{own} {level}" for level in levels)
        return tuple(own if each == "1" else f"no {own}" for each in keys)

    def _factors(self, part: str) -> list[str]:
        return [part] if part in self.labels else part.split(":")


def _lowered(text: str) -> str:
    first_word = re.split(r"[\s/(-]", text, maxsplit=1)[0]
    is_ordinary = first_word.isalpha() and first_word[1:].islower() and not _NAMES.match(text)
    return text[0].lower() + text[1:] if is_ordinary else text
