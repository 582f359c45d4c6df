"""The three scales that every experiment runs at."""

import os

from compositional.errors import InputError

SCALES = ("quick", "standard", "paper")


def scale_name(name: str | None = None) -> str:
    """The name given, or else COMPOSITIONAL_SCALE, or else "standard"."""
    chosen = name or os.environ.get("COMPOSITIONAL_SCALE") or "standard"
    if chosen.lower() not in SCALES:
        raise InputError(f"There is no scale {chosen!r}. Use one of {', '.join(SCALES)}.")
    return chosen.lower()
