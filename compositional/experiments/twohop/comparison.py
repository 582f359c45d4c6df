"""Several diagnoses side by side: what changed, the gaps on the same chains, and what was unequal.

`paired` finds the same chain in each, by what it says and not by its row. The other functions take
the paired tables by name, and hold the rest against the first.
"""

import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import pandas as pd

from compositional.core.files import Record
from compositional.core.formatting import counted
from compositional.core.intervals import Interval, paired_difference
from compositional.data.chains.diagnoses import ALIASES, HOP_PROMPTS, NEEDED, OPTIONAL
from compositional.data.chains.matching import normalize
from compositional.experiments.twohop import shortcuts
from compositional.experiments.twohop.statistics import mean_by_bridge

Tables = Mapping[str, pd.DataFrame]

UNKNOWN = "a hop unknown"
CHANGES = ("broken", "mended", "hop lost", "hop gained")
_CHANGE_TO = {"failure": "broken", "success": "mended", UNKNOWN: "hop lost"}
_DIFFERENCE = ["difference", "difference_low", "difference_high"]
_GAP_COLUMNS = ["model", *Interval._fields, *_DIFFERENCE, "mended", "broken", "hop_lost"]
_GAP_COLUMNS += shortcuts.SUCCESS_TYPES


def paired(items: Tables) -> Tables:
    """The chains that all the diagnoses have, in the first's order: row n is the same in each."""
    tables = {name: _comparable(rows) for name, rows in items.items()}
    base, *others = tables
    partners = {name: _partners(tables[base], tables[name]) for name in others}
    shared = [at for at in tables[base].index if all(at in found for found in partners.values())]
    rows_of = {base: shared}
    for name in others:
        rows_of[name] = [partners[name][at] for at in shared]
    return {name: tables[name].loc[rows].reset_index(drop=True) for name, rows in rows_of.items()}


def known_to_all(tables: Tables) -> pd.Series:
    """For each chain, whether every model knows its hops."""
    known = [rows["outcome"] != UNKNOWN for rows in tables.values()]
    return pd.concat(known, axis=1).all(axis=1)


def only(tables: Tables, chosen: pd.Series) -> Tables:
    return {name: rows[chosen] for name, rows in tables.items()}


def counts(tables: Tables) -> pd.DataFrame:
    """For each later diagnosis, how many of all the chains changed in each way."""
    base, *others = tables
    before = tables[base]["outcome"]
    found = []
    for name in others:
        after = tables[name]["outcome"]
        changes = _changes(before, after)[before != after]
        found.append(
            {
                "model": name,
                "n": len(before),
                **{each.replace(" ", "_"): (changes == each).sum() for each in CHANGES},
                "hop_gained_and_right": ((before == UNKNOWN) & (after == "success")).sum(),
                "successes_before": (before == "success").sum(),
                "successes_after": (after == "success").sum(),
            }
        )
    return pd.DataFrame(found)


def gaps(tables: Tables) -> pd.DataFrame:
    """Each one's gap on the chains that the first knows, and how far it is from the first's.

    A chain that lost a hop counts as wrong. Were it left out, damage could narrow the gap.
    """
    base = next(iter(tables))
    known = tables[base]["outcome"] != UNKNOWN
    if not known.any():
        return pd.DataFrame(columns=_GAP_COLUMNS).astype(dict.fromkeys(_DIFFERENCE, float))
    first = tables[base][known]
    failed_before = first["outcome"] == "failure"
    found = []
    for name, rows in tables.items():
        outcome = rows.loc[known, "outcome"]
        failed = outcome != "success"
        gap = mean_by_bridge(first.assign(failed=failed), "failed")
        if name == base:
            change = Interval(math.nan, math.nan, math.nan, gap.n)
        else:  # Chains that share a bridge change together.
            change = paired_difference(failed, failed_before, clusters=first["bridge_id"])
        found.append(
            {
                "model": name,
                **gap._asdict(),
                "difference": change.estimate,
                "difference_low": change.low,
                "difference_high": change.high,
                "mended": (failed_before & ~failed).sum(),
                "broken": (~failed_before & (outcome == "failure")).sum(),
                "hop_lost": (outcome == UNKNOWN).sum(),
                **shortcuts.counts(rows[known]),
            }
        )
    return pd.DataFrame(found)


def gaps_without_shortcuts(tables: Tables) -> pd.DataFrame:
    """The same, on the chains that no shortcut answers in any of the models."""
    # A model that lost a hop was not tested for a shortcut, and the chain must still count.
    kept = [
        shortcuts.is_shortcut_free(rows) | (rows["outcome"] == UNKNOWN) for rows in tables.values()
    ]
    return gaps(only(tables, pd.concat(kept, axis=1).all(axis=1)))


def gaps_by_hops(tables: Tables) -> pd.DataFrame:
    hops = next(iter(tables.values()))["hops"]
    parts = []
    for count in sorted(hops.unique()):
        parts.append(gaps(only(tables, hops == count)).assign(hops=count))
    filled = [part for part in parts if len(part)]  # An empty one would spoil the columns' types.
    return pd.concat(filled or parts, ignore_index=True)


def changed(tables: Tables, fitted: Mapping[str, list[int]]) -> pd.DataFrame:
    """A row for each later diagnosis and each chain whose outcome there is not the first's.

    `fitted` has the chains that each model was fitted to fix, by their numbers in its diagnosis.
    """
    base, *others = tables
    first = tables[base]
    known = known_to_all(tables)
    parts = []
    for name in others:
        before, after = first["outcome"], tables[name]["outcome"]
        rows = first[["chain", "subject", "bridge", "answer", "hops", "composed_prompt"]].assign(
            model=name,
            change=_changes(before, after),
            known_to_all=known,
            outcome_before=before,
            outcome_after=after,
            output_before=first["composed_output"],
            output_after=tables[name]["composed_output"],
            fitted=tables[name]["chain"].isin(fitted[name]),
        )
        rows = rows[before != after]
        parts.append(rows.sort_values("change", key=lambda c: c.map(CHANGES.index), kind="stable"))
    return pd.concat(parts, ignore_index=True)


def warnings(tables: Tables, records: Mapping[str, Record]) -> list[str]:
    """A sentence for each way, other than its model, in which a diagnosis is unlike the first."""
    base, *others = tables
    found = []
    for name in others:
        unlike = [
            *_unlike_prompts(tables[base], tables[name]),
            *_unlike_records(records[base], records[name]),
            *_unlike_labels(tables[base], tables[name]),
        ]
        found += [f"{base} and {name} {how}" for how in unlike]
    return found


def _changes(before: pd.Series, after: pd.Series) -> pd.Series:
    """One of `CHANGES` for each chain. It holds only where the two outcomes differ."""
    return after.map(_CHANGE_TO).where(before != UNKNOWN, "hop gained")


def _comparable(items: pd.DataFrame) -> pd.DataFrame:
    """The columns that are compared, in order of `chain`. A table with no `hops` has two."""
    rows = items.filter([*NEEDED, *OPTIONAL]).sort_values("chain", kind="stable", ignore_index=True)
    return rows if "hops" in rows else rows.assign(hops=2)


def _partners(ours: pd.DataFrame, theirs: pd.DataFrame) -> dict[int, int]:
    """For each of our rows, its row in theirs. The surest way to tell goes first."""
    partners: dict[int, int] = {}
    for identify in (_prompt_and_labels, _facts, _prompt):
        our_rows = _rows_by_identity(identify(ours, theirs).drop(list(partners)))
        their_rows = _rows_by_identity(identify(theirs, ours).drop(list(partners.values())))
        for identity, row in our_rows.items():
            if identity in their_rows:
                partners[row] = their_rows[identity]
        if len(partners) == min(len(ours), len(theirs)):
            break
    return partners


def _rows_by_identity(identities: pd.Series) -> dict[tuple[str, int], int]:
    """The key counts the repeats too, so that a repeated chain pairs with the same repeat."""
    repeats = identities.groupby(identities).cumcount()
    keys = zip(identities, repeats, strict=True)
    return dict(zip(keys, identities.index, strict=True))


def _prompt_and_labels(rows: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    return _prompt(rows, other) + "\t" + _labels(rows)


def _facts(rows: pd.DataFrame, other: pd.DataFrame) -> pd.Series:
    """For chains that were asked in other words."""
    # Relations that the other diagnosis never names were reworded, and so tell nothing.
    relations = _as_compared(rows["relations"])
    relations = relations.where(relations.isin(_as_compared(other["relations"])), "")
    # With no subject, many chains share their labels, and only the number tells them apart.
    numbers = "#" + rows["chain"].astype(str)
    subjects = _as_compared(rows["subject"]).where(rows["subject"] != "", numbers)
    return subjects + "\t" + relations + "\t" + _labels(rows)


def _prompt(rows: pd.DataFrame, _: pd.DataFrame) -> pd.Series:
    """For chains whose labels were corrected, or which a spreadsheet took for dates."""
    return rows["composed_prompt"].astype(str)


def _labels(rows: pd.DataFrame) -> pd.Series:
    return _as_compared(rows["bridge"]) + "\t" + _as_compared(rows["answer"])


def _as_compared(names: pd.Series) -> pd.Series:
    """What is left of each name, whatever a spreadsheet did: "007" and "7.0" both give "7"."""

    def compared(name: str) -> str:
        number = re.fullmatch(r"0*(\d+?)(?:[.,]0{1,2})?", name)
        return number[1] if number else normalize(name) or name

    return names.map({name: compared(name) for name in names.unique()}).astype(str)


class _Mismatch(NamedTuple):
    """How many chains have a cell that differs, and the first such cell."""

    chains: int
    row: int
    column: str


def _mismatch(ours: pd.DataFrame, theirs: pd.DataFrame) -> _Mismatch | None:
    """It looks only at the columns that both have."""
    columns = [name for name in ours if name in theirs]
    cell_differs = ours[columns] != theirs[columns]
    chain_differs = cell_differs.any(axis=1)
    if not chain_differs.any():
        return None
    row = chain_differs.idxmax()
    return _Mismatch(chain_differs.sum(), row, column=cell_differs.loc[row].idxmax())


def _unlike_prompts(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    if found := _mismatch(ours.filter(["composed_prompt", *HOP_PROMPTS]), theirs):
        our_prompt = ours.at[found.row, found.column] or "(not asked)"
        their_prompt = theirs.at[found.row, found.column] or "(not asked)"
        yield (
            f"differ in the prompts of {counted(found.chains, 'chain')}, such as {our_prompt!r}"
            f" against {their_prompt!r}."
        )


def _unlike_labels(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    columns = ["bridge", "answer", *ALIASES]
    our_names = ours.filter(columns).apply(_as_compared)
    their_names = theirs.filter(columns).apply(_as_compared)
    if found := _mismatch(our_names, their_names):
        our_name = ours.at[found.row, found.column][:80]
        their_name = theirs.at[found.row, found.column][:80]
        yield (
            "differ in the names that scoring takes as right, for"
            f" {counted(found.chains, 'chain')}, such as the {found.column} {our_name!r} against"
            f" {their_name!r}."
        )


def _unlike_records(ours: Record, theirs: Record) -> Iterator[str]:
    if ours["style"] != theirs["style"]:
        yield f"differ in the style of their prompts: {ours['style']} against {theirs['style']}."
    if not _same_demonstrations(ours, theirs):
        yield f"were asked after different demonstrations{_sources(ours, theirs)}."
        templates = {_chat_template(ours), _chat_template(theirs)}
        if None not in templates and len(templates) > 1:
            yield "also differ in their prompts by a chat template."
    elif ours["opening"] != theirs["opening"]:
        yield "have the same demonstrations, but a chat template makes their prompts differ."
    our_dtype, their_dtype = _dtype(ours), _dtype(theirs)
    if our_dtype and their_dtype and our_dtype != their_dtype:
        yield (
            f"differ in their dtype: {our_dtype} against {their_dtype}. Rounding alone changes"
            " some answers, so run both with the same --dtype."
        )
    our_scoring, their_scoring = ours.get("scoring", 1), theirs.get("scoring", 1)
    if our_scoring != their_scoring:
        yield (
            f"differ in their scoring: version {our_scoring} against {their_scoring}. One output"
            " may be right in one and wrong in the other, so run the older diagnosis again."
        )


def _sources(ours: Record, theirs: Record) -> str:
    """Which each had, where they differ. "auto" may choose others for each model."""
    our_source, their_source = ours.get("demonstrations_from"), theirs.get("demonstrations_from")
    if not our_source or not their_source or our_source == their_source:
        return ""
    return f": {our_source} against {their_source}. Run both with the same --demonstrations"


def _dtype(record: Record) -> str | None:
    """Every release has recorded it as part of the hardware."""
    found = re.search(r"\bb?float\d+\b", record["hardware"])
    return found[0] if found else None


def _chat_template(record: Record) -> str | None:
    """What comes before the demonstrations, if the record lists them."""
    if "demonstrations" not in record:
        return None
    demonstrations = "".join(f"{line}\n" for line in record["demonstrations"])
    return record["opening"].removesuffix(demonstrations)


def _same_demonstrations(ours: Record, theirs: Record) -> bool:
    if "demonstrations" in ours and "demonstrations" in theirs:
        return ours["demonstrations"] == theirs["demonstrations"]
    # A record may have only the opening, in which they follow any chat template.
    short, long = sorted((ours["opening"], theirs["opening"]), key=len)
    return long.endswith(short) if short else not long
