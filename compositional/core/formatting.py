"""Counts and shares as they stand in a sentence."""

import math
from typing import Any


def counted(number: int, noun: str) -> str:
    """As "1 chain" and "1,200 chains"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def percent(row: Any) -> str:
    """A share with `estimate`, `low` and `high`, as "38% (95% interval 20% to 55%)"."""
    if math.isnan(row.low):
        return f"{row.estimate:.0%}"
    return f"{row.estimate:.0%} (95% interval {row.low:.0%} to {row.high:.0%})"


def points(share: float, signed: bool = False) -> str:
    """A share in points, with one decimal. What rounds to nothing has no sign."""
    value = round(100 * share, 1) + 0.0  # Adding zero turns -0.0 into 0.0.
    return f"{value:+.1f}" if signed and value else f"{value:.1f}"
