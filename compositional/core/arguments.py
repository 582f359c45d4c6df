"""Check a public call's arguments before any work, with a message that names the argument."""

import math
import numbers
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from compositional.errors import InputError

SCALES = ("quick", "standard", "paper")  # The sizes that every experiment runs at.


def refusal(name: str, wanted: str, value: object) -> InputError:
    """The error to raise for an argument that is not what is `wanted`."""
    return InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def whole_number(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """A plain int, which JSON can hold, from any kind of integer."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise refusal(name, "a whole number", value)
    number = int(value)
    too_small = least is not None and number < least
    too_large = most is not None and number > most
    if too_small or too_large:
        wanted = f"{least} or more" if most is None else f"from {least} to {most}"
        raise refusal(name, wanted, number)
    return number


def real_number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise refusal(name, "a finite number", value)
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Strict, because the text "no" would otherwise count as true."""
    is_array = getattr(value, "ndim", 0) > 0
    if is_array or value not in (True, False, None):
        raise refusal(name, "True or False", value)
    return bool(value)


def text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise refusal(name, "text that is not empty", value)
    return str(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of the options, in any letter case."""
    if not isinstance(value, str) or value.lower() not in options:
        raise InputError(f"There is no {name} {reprlib.repr(value)}. Use {', '.join(options)}.")
    return value.lower()


def scale_name(name: object = None) -> str:
    """The name given, or else COMPOSITIONAL_SCALE, or else "standard"."""
    chosen = name or os.environ.get("COMPOSITIONAL_SCALE") or "standard"
    return choice("scale", chosen, SCALES)


def path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise refusal(name, "a path", value)
    return Path(os.path.expanduser(value))


def folder(name: str, value: Any) -> Path:
    """A folder to write to. It need not exist yet."""
    found = path(name, value)
    nearest = next(each for each in (found, *found.absolute().parents) if each.exists())
    if nearest.is_file():
        raise InputError(f"{name} must be a folder, and {found} is a file, or is inside one.")
    return found


def listed(name: str, value: Any, what: str) -> list[Any]:
    """The items of any iterable. A string is not a list of its letters, nor a dict of its keys."""
    if hasattr(value, "to_numpy"):  # A DataFrame would give its column names.
        value = value.to_numpy()
    is_single = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0
    if is_single or not isinstance(value, Iterable):
        raise refusal(name, f"a list of {what}", value)
    return list(value)


def text_pairs(name: str, value: Any, what: str) -> list[tuple[str, str]]:
    """One or more pairs of strings. `what` says what they are, as in "(source, target) pairs"."""
    pairs = [listed(name, pair, what) for pair in listed(name, value, what)]
    if not pairs:
        raise InputError(f"{name} is empty. It needs at least one of the {what}.")
    for pair in pairs:
        if len(pair) != 2 or not all(isinstance(part, str) for part in pair):
            raise refusal(f"Each of {name}", "two strings", pair)
    return [(str(first), str(second)) for first, second in pairs]
