"""Visit or rebuild every part of a model, which is dataclasses, containers and arrays."""

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

# Gives what takes a part's place, once the parts within it have been rebuilt.
Change = Callable[[Any], Any]


def parts_within(root: Any) -> Iterator[Any]:
    """The `root` and all that it holds. A part that is shared comes once."""
    seen = set()
    pending = [root]
    while pending:
        part = pending.pop()
        if id(part) not in seen:
            seen.add(id(part))
            yield part
            pending += contents(part).values()


def rebuilt(root: Any, change: Change) -> Any:
    """A copy in which each part has been through `change`. What was shared stays shared."""
    done: dict[int, Any] = {}

    def visit(part: Any) -> Any:
        if id(part) not in done:
            held = contents(part)
            new = {key: visit(value) for key, value in held.items()}
            is_same = all(new[key] is value for key, value in held.items())
            done[id(part)] = change(part if is_same else _with_contents(part, new))
        return done[id(part)]

    return visit(root)


def contents(part: Any) -> dict[Any, Any]:
    """What a part holds, by field, place or key."""
    if is_dataclass(part) and not isinstance(part, type):
        return {field.name: getattr(part, field.name) for field in fields(part)}
    if isinstance(part, list | tuple):
        return dict(enumerate(part))
    return part if isinstance(part, dict) else {}


def _with_contents(part: Any, held: dict[Any, Any]) -> Any:
    if isinstance(part, list | tuple):
        return type(part)(held.values())
    return held if isinstance(part, dict) else replace(part, **held)
