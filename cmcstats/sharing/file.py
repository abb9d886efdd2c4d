"""The model's file: a format number and a checksum around its parts."""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cmcstats.errors import CMCError
from cmcstats.sharing.card import card_summary
from cmcstats.sharing.parts import UnknownKindError, from_parts, to_parts
from cmcstats.sharing.saved import SavedModel

FORMAT = 1
MOST_BYTES = 50_000_000
_CONTENT = "cmcstats model"
_UPGRADE = "is from a newer version of cmcstats. Upgrade it, with pip install --upgrade cmcstats."


def checked_file(path: str | PathLike[str]) -> Path:
    """A slip must not replace the data."""
    file = Path(path).expanduser()
    if file.is_file() and file.suffix.lower() != ".json":
        raise CMCError(f"{str(path)!r} exists, and is no .json file. Give the model its own name.")
    return file


def write_model(model: SavedModel, path: Path) -> None:
    parts = to_parts(model)
    stored = {"content": _CONTENT, "format": FORMAT, "sha256": checksum(parts), "parts": parts}
    text = _as_json(stored)
    if len(text) > MOST_BYTES:
        raise CMCError(
            f"The model would take {len(text) / 1e6:.0f} MB, and the limit is "
            f"{MOST_BYTES / 1e6:.0f}. Fit it with fewer columns, folds or arms."
        )
    path.write_text(text + "\n", "ascii")


def read_model(path: Path) -> SavedModel:
    name = repr(str(path))
    stored = _read_json(path.expanduser(), name)
    if not isinstance(stored, dict) or stored.get("content") != _CONTENT:
        raise CMCError(f"{name} is JSON, but no cmcstats model. One is made by save().")
    number = stored.get("format")
    if isinstance(number, int) and number > FORMAT:
        raise CMCError(f"{name} {_UPGRADE} Its format is {number}, and this one reads {FORMAT}.")
    damaged = f"{name} is damaged, or was edited. Get a fresh copy."
    try:
        if number != FORMAT or stored["sha256"] != checksum(stored["parts"]):
            raise ValueError("it does not match its checksum")
        model = from_parts(stored["parts"])
        _try_out(model)
    except UnknownKindError:
        raise CMCError(f"{name} {_UPGRADE}") from None
    except Exception as error:  # Parts that do not fit together can fail anywhere.
        raise CMCError(damaged) from error
    return model


def checksum(parts: Any) -> str:
    """Of the values, so that a change of line ends or of indentation does not matter."""
    return hashlib.sha256(_as_json(parts).encode()).hexdigest()


def _as_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _read_json(path: Path, name: str) -> Any:
    if path.is_dir():
        raise CMCError(f"{name} is a folder. Give the name of a model's file.")
    with path.open("rb") as file:
        content = file.read(MOST_BYTES + 1)
    if len(content) > MOST_BYTES:
        raise CMCError(f"{name} is over {MOST_BYTES / 1e6:.0f} MB, so it is no cmcstats model.")
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        if _CONTENT.encode() in content[:100]:
            raise CMCError(f"{name} is damaged, or was cut short. Get a fresh copy.") from None
        raise CMCError(
            f"{name} is not JSON, so it is no cmcstats model. One is made by save(), and a pickle "
            "is not one."
        ) from None


def _try_out(model: SavedModel) -> None:
    """Print the card, and forecast someone of whom nothing is known."""
    card_summary(model)
    for view in model.views.values():
        designs = view.reader.design, view.effect_design
        for forecaster, design in zip((view.of_outcomes, view.of_effects), designs, strict=True):
            with np.errstate(all="ignore"):
                means = forecaster(np.full((1, len(design.names)), np.nan)).means
            if not np.isfinite(means).all():
                raise ValueError("it gives no forecast")
