"""A `Rule` holds all that there is to a claim, and turns a table's rows into verdicts on it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Literal, NamedTuple, Self

import pandas as pd

from compositional.core import arguments
from compositional.core.intervals import Interval

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not tested"]


@dataclass(frozen=True)
class Bar:
    """What a 95% interval must do.

    A claim is reproduced if all of it is inside `passes`, and otherwise not reproduced if all of it
    is outside `possible`. Either is (low, high), with None for no limit.
    """

    passes: tuple[float | None, float | None]
    possible: tuple[float | None, float | None]

    def judge(self, value: Interval) -> Verdict:
        low, high = self.passes
        if (low is None or value.low > low) and (high is None or value.high < high):
            return "reproduced"
        low, high = self.possible
        if (low is not None and value.high < low) or (high is not None and value.low > high):
            return "not reproduced"
        return "inconclusive"


def positive(negligible: float = 0.05) -> Bar:
    """For a claim that an effect exists. One that is known to be negligible is taken as absent."""
    return Bar((0, None), (negligible, None))


def above(bar: float) -> Bar:
    return Bar((bar, None), (bar, None))


def below(bar: float) -> Bar:
    return Bar((None, bar), (None, bar))


def within(bar: float) -> Bar:
    """For a claim that a difference is smaller than a bar, either way."""
    return Bar((-bar, bar), (-bar, bar))


@dataclass(frozen=True)
class Slice:
    """The rows of one model, on which a claim is judged."""

    task: str  # For a pretrained model, the run.
    pattern: str
    model: str  # Its size and its training.
    rows: pd.DataFrame

    def where(self, **values: Any) -> Self:
        rows = self.rows
        for column, value in values.items():
            rows = rows[rows[arguments.choice("column", column, list(rows))] == value]
        return replace(self, rows=rows)


class Finding(NamedTuple):
    """What a rule measured in one case."""

    effect: Interval
    note: str  # The control's figures, or why there is no firm verdict.
    variant: str = ""  # Such as the kind of syntax erased.
    overruled: Verdict | None = None  # By one of the rule's conditions, whatever the effect.
    doubted: bool = False  # A control leaves it inconclusive at best.


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    label: str  # For a chart.
    statement: str
    statistic: str
    table: str  # The experiment whose rows it reads.
    measure: Callable[[Any], Iterable[Finding]]  # From a slice.
    bar: Bar
    conditions: tuple[str, ...] = ()  # In words: what makes `measure` overrule or doubt the bar.
    published: Callable[[pd.Series], str] = lambda _: "no figure"  # The authors', for a verdict.
    unit: str = "points"  # Points are stored as shares.
    interval: str = "95% interval"
    central: bool = False  # The paper's conclusion rests on it.
    ours: bool = False  # It is this book's, and so is not on the papers' scorecard.

    def verdict(self, found: Finding) -> Verdict:
        verdict = found.overruled or self.bar.judge(found.effect)
        return "inconclusive" if verdict == "reproduced" and found.doubted else verdict


def rule(**about: Any) -> Callable[[Callable[[Any], Iterable[Finding]]], Rule]:
    """Turn the function that measures a claim into its `Rule`."""
    return lambda measure: Rule(measure=measure, **about)


def rules_in(*modules: ModuleType) -> dict[str, Rule]:
    """By name, in the order in which they are written."""
    values = (value for module in modules for value in vars(module).values())
    return {value.name: value for value in values if isinstance(value, Rule)}


_OF_THE_RULE = ["name", "label", "statement", "statistic", "unit", "interval"]
_OF_THE_CASE = ["task", "pattern", "model", "variant", *Interval._fields, "verdict", "note"]


def judge(rules: dict[str, Rule], table: str, slices: Iterable[Slice]) -> pd.DataFrame:
    """A row for each case of each rule that reads this table."""
    table = arguments.choice("table", table, dict.fromkeys(each.table for each in rules.values()))
    rows = [
        (
            *(getattr(each, name) for name in _OF_THE_RULE),
            *(part.task, part.pattern, part.model, found.variant),
            *(*found.effect, each.verdict(found), found.note),
        )
        for part in slices
        for each in rules.values()
        if each.table == table
        for found in each.measure(part)
    ]
    return pd.DataFrame(rows, columns=_OF_THE_RULE + _OF_THE_CASE)


def overall(verdicts: Iterable[str]) -> tuple[Verdict, str]:
    """One verdict from those of a claim's cases, with the reason. It is firm only if all agree."""
    counts = Counter(verdicts)
    untested = counts.pop("not tested", 0)
    if not (tested := counts.total()):
        return "not tested", f"It could be tested in none of its {untested} cases."
    outcomes = {"reproduced": "holds", "not reproduced": "fails", "inconclusive": "is undecided"}
    parts = [f"{outcome} in {counts[name]}" for name, outcome in outcomes.items() if counts[name]]
    listed = ", ".join([*parts[:-2], " and ".join(parts[-2:])])
    why = f"Of {tested} case{'s' * (tested > 1)} tested, it {listed}."
    if untested:
        why += f" Another {untested} could not be tested."
    firm: list[Verdict] = ["reproduced", "not reproduced"]
    return next((each for each in firm if counts[each] == tested), "inconclusive"), why
