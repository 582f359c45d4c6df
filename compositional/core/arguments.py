"""Check a public call's arguments before any work, with a message that names the argument."""

import math
import numbers
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from compositional.errors import InputError


def refusal(name: str, wanted: str, value: object) -> InputError:
    return InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}.")


def whole_number(name: str, value: Any, least: int | None = None, most: int | None = None) -> int:
    """A plain int, which JSON can hold, from any kind of integer."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool):
        raise refusal(name, "a whole number", value)
    number = int(value)
    if (least is not None and number < least) or (most is not None and number > most):
        raise refusal(
            name, f"{least} or more" if most is None else f"from {least} to {most}", number
        )
    return number


def real_number(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise refusal(name, "a finite number", value)
    return float(value)


def flag(name: str, value: Any) -> bool:
    """Strict, because the text "no" would otherwise count as true."""
    if getattr(value, "ndim", 0) or value not in (True, False, None):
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


def path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise refusal(name, "a path", value)
    return Path(os.path.expanduser(value))


def folder(name: str, value: Any) -> Path:
    """A folder to write to. It need not exist yet."""
    found = path(name, value)
    if next(each for each in (found, *found.absolute().parents) if each.exists()).is_file():
        raise InputError(f"{name} must be a folder, and {found} is a file, or is inside one.")
    return found


def listed(name: str, value: Any, what: str) -> list[Any]:
    """The items of any iterable. A string is not a list of its letters, nor a dict of its keys."""
    if hasattr(value, "to_numpy"):  # A DataFrame would give its column names.
        value = value.to_numpy()
    single = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0
    if single or not isinstance(value, Iterable):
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
