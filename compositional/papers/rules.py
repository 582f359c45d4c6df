"""A `Rule` holds all that there is to a claim, and turns a table's rows into verdicts on it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Literal, NamedTuple, Self

import pandas as pd

from compositional.core import arguments
from compositional.core.intervals import Interval

Verdict = Literal["reproduced", "not reproduced", "inconclusive", "not tested"]


@dataclass(frozen=True)
class Threshold:
    """Where an effect's 95% interval must lie.

    A claim is reproduced if all of the interval is inside `passes`, and otherwise not reproduced if
    all of it is outside `possible`. Each is (low, high), with None for no limit.
    """

    passes: tuple[float | None, float | None]
    possible: tuple[float | None, float | None]

    def judge(self, effect: Interval) -> Verdict:
        low, high = self.passes
        if (low is None or effect.low > low) and (high is None or effect.high < high):
            return "reproduced"
        low, high = self.possible
        if (low is not None and effect.high < low) or (high is not None and effect.low > high):
            return "not reproduced"
        return "inconclusive"


def positive(negligible: float = 0.05) -> Threshold:
    """For a claim that an effect exists. One that is known to be negligible is taken as absent."""
    return Threshold(passes=(0, None), possible=(negligible, None))


def above(limit: float) -> Threshold:
    return Threshold(passes=(limit, None), possible=(limit, None))


def below(limit: float) -> Threshold:
    return Threshold(passes=(None, limit), possible=(None, limit))


def within(limit: float) -> Threshold:
    """For a claim that a difference is smaller than the limit, either way."""
    return Threshold(passes=(-limit, limit), possible=(-limit, limit))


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
    confounded: bool = False  # A control leaves it inconclusive at best.


@dataclass(frozen=True, kw_only=True)
class Rule:
    name: str
    statement: str
    statistic: str
    table: str  # The experiment whose rows it reads.
    measure: Callable[[Any], Iterable[Finding]]  # From a slice.
    threshold: Threshold
    conditions: tuple[str, ...] = ()  # In words: when a finding is overruled or confounded.
    published: Callable[[pd.Series], str] = lambda _: "no figure"  # The authors', for a verdict.
    unit: str = "points"  # Points are stored as shares.
    is_share: bool = False  # It reads as "44%", where a difference of shares reads as "+44 points".
    interval: str = "95% interval"
    central: bool = False  # It is one of the paper's main claims, which lead the scorecard.
    ours: bool = False  # It is this book's, and so is not on the papers' scorecard.

    def verdict(self, finding: Finding) -> Verdict:
        verdict = finding.overruled or self.threshold.judge(finding.effect)
        return "inconclusive" if verdict == "reproduced" and finding.confounded else verdict


def rule(**fields: Any) -> Callable[[Callable[[Any], Iterable[Finding]]], Rule]:
    """Turn the function that measures a claim into its `Rule`."""
    return lambda measure: Rule(measure=measure, **fields)


def rules_in(*modules: ModuleType) -> dict[str, Rule]:
    """By name, in the order in which they are written."""
    values = (value for module in modules for value in vars(module).values())
    return {value.name: value for value in values if isinstance(value, Rule)}


_RULE_COLUMNS = ["name", "statement", "statistic", "unit", "interval"]
_CASE_COLUMNS = ["task", "pattern", "model", "variant", *Interval._fields, "verdict", "note"]


def judge(rules: dict[str, Rule], table: str, slices: Iterable[Slice]) -> pd.DataFrame:
    """A row for each case of each rule that reads this table."""
    table = arguments.choice("table", table, dict.fromkeys(each.table for each in rules.values()))
    applicable = [each for each in rules.values() if each.table == table]
    rows = []
    for part in slices:
        for claim in applicable:
            about = {column: getattr(claim, column) for column in _RULE_COLUMNS}
            about |= {"task": part.task, "pattern": part.pattern, "model": part.model}
            for finding in claim.measure(part):
                row = about | finding._asdict() | finding.effect._asdict()
                rows.append(row | {"verdict": claim.verdict(finding)})
    return pd.DataFrame(rows, columns=_RULE_COLUMNS + _CASE_COLUMNS)


def deciding(verdicts: pd.DataFrame) -> pd.DataFrame:
    """From what `judge` gives, the one row of each claim that decides it, by the claim's name.

    That is the claim's first row: the first model and data that it is judged on, and its rule's
    first finding. The other rows are shown beside it, and never change its verdict.
    """
    return verdicts.drop_duplicates("name").set_index("name", drop=False).rename_axis(None)
