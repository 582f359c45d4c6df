"""95% intervals for accuracies and their differences."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import binomtest, norm


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float
    n: int


def proportion(correct: ArrayLike) -> Interval:
    """The share of true values, with Wilson's interval."""
    values = np.asarray(correct, dtype=bool)
    low, high = binomtest(int(values.sum()), values.size).proportion_ci(method="wilson")
    return Interval(float(values.mean()), float(low), float(high), values.size)


def difference(a: Interval, b: Interval) -> Interval:
    """Newcombe's interval. It takes the two as independent, which errs wide on shared items."""
    estimate = a.estimate - b.estimate
    low = estimate - math.hypot(a.estimate - a.low, b.high - b.estimate)
    high = estimate + math.hypot(a.high - a.estimate, b.estimate - b.low)
    return Interval(estimate, low, high, min(a.n, b.n))


def paired_difference(first: ArrayLike, second: ArrayLike) -> Interval:
    """The difference in accuracy on the same items, with Agresti and Min's interval.

    Unlike a bootstrap's, it keeps some width when no item differs.
    """
    change = np.asarray(first, dtype=int) - np.asarray(second, dtype=int)
    gained, lost, n = (change > 0).sum() + 0.5, (change < 0).sum() + 0.5, change.size + 2
    centre = (gained - lost) / n
    reach = norm.ppf(0.975) * math.sqrt(gained + lost - (gained - lost) ** 2 / n) / n
    low, high = max(centre - reach, -1.0), min(centre + reach, 1.0)
    return Interval(float(change.mean()), float(low), float(high), change.size)
