"""The three scales that every experiment runs at."""

import os

from compositional.core import arguments

SCALES = ("quick", "standard", "paper")


def scale_name(name: object = None) -> str:
    """The name given, or else COMPOSITIONAL_SCALE, or else "standard"."""
    chosen = name or os.environ.get("COMPOSITIONAL_SCALE") or "standard"
    return arguments.choice("scale", chosen, SCALES)
