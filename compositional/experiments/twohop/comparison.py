"""Several diagnoses side by side: the gap on common ground, what changed, and what was unequal.

Each function takes the diagnoses by name, and the first is the one that the rest are held against.
"""

import math
from collections.abc import Iterator, Mapping

import pandas as pd
from scipy.stats import norm

from compositional.core.files import Record
from compositional.core.formatting import counted
from compositional.core.intervals import Interval
from compositional.data.chains.diagnoses import ALIASES, HOP_PROMPTS, NEEDED, OPTIONAL
from compositional.experiments.twohop.pairing import spelling
from compositional.experiments.twohop.statistics import MIN_BRIDGES, mean_by_bridge

Tables = Mapping[str, pd.DataFrame]  # Paired, so that row n is the same chain in each.

UNKNOWN = "a hop unknown"
CHANGES = ("broken", "mended", "hop lost", "hop gained")
GAPS = ["model", *Interval._fields, "difference", "difference_low", "difference_high"]


def comparable(items: pd.DataFrame) -> pd.DataFrame:
    """The columns that are compared. A diagnosis that gives no `hops` has two."""
    rows = items[[name for name in (*NEEDED, *OPTIONAL) if name in items]]
    return rows if "hops" in rows else rows.assign(hops=2)


def known_to_all(tables: Tables) -> pd.Series:
    return pd.concat([rows["outcome"] != UNKNOWN for rows in tables.values()], axis=1).all(axis=1)


def gaps(tables: Tables) -> pd.DataFrame:
    """Each one's gap on the chains that all of them know, and how far it is from the first's."""
    known = known_to_all(tables)
    first = next(iter(tables.values()))[known]
    before = first["outcome"] == "failure"
    found: list[tuple] = []
    for name, rows in tables.items() if known.any() else ():
        failed = rows.loc[known, "outcome"] == "failure"
        gap = mean_by_bridge(first.assign(failed=failed), "failed")
        change = difference(failed, before, first["bridge_id"])[:3] if found else (None,) * 3
        found.append((name, *gap, *change, (before & ~failed).sum(), (~before & failed).sum()))
    table = pd.DataFrame(found, columns=[*GAPS, "mended", "broken"])
    return table.astype(dict.fromkeys(GAPS[-3:], float))


def gaps_by_hops(tables: Tables) -> pd.DataFrame:
    hops = next(iter(tables.values()))["hops"]
    parts = [
        gaps({name: rows[hops == count] for name, rows in tables.items()}).assign(hops=count)
        for count in sorted(hops.unique())
    ]
    return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)


def difference(ours: pd.Series, theirs: pd.Series, bridges: pd.Series) -> Interval:
    """Our share of true values less theirs, on the same chains, with a paired 95% interval.

    It is Agresti and Min's, with bridges as its units, since chains that share one change together.
    Half a bridge is added for each way that a pair can fall, so that there is some doubt even where
    nothing changed, which resampling would not show. An added bridge has as many chains as that of
    a random chain.
    """
    change = ours.astype(int) - theirs.astype(int)
    sums, sizes = change.groupby(bridges).sum(), change.groupby(bridges).size()
    if len(sizes) < MIN_BRIDGES:
        return Interval(change.mean(), math.nan, math.nan, len(change))
    added = (sizes**2).sum() / sizes.sum()
    total = sizes.sum() + 2 * added
    centre = sums.sum() / total
    squares = ((sums - centre * sizes) ** 2).sum() + added**2 * (1 + 2 * centre**2)
    reach = norm.ppf(0.975) * math.sqrt(squares) / total
    return Interval(change.mean(), max(centre - reach, -1.0), min(centre + reach, 1.0), len(change))


def changed(tables: Tables) -> pd.DataFrame:
    """A row for each later diagnosis and each chain whose outcome there is not the first's."""
    (_, first), *others = tables.items()
    known, parts = known_to_all(tables), []
    for name, rows in others:
        before, after = first["outcome"], rows["outcome"]
        change = after.map({"failure": "broken", "success": "mended", UNKNOWN: "hop lost"})
        part = first[["chain", "subject", "bridge", "answer", "hops", "composed_prompt"]].assign(
            model=name,
            change=change.where(before != UNKNOWN, "hop gained"),
            known_to_all=known,
            outcome_before=before,
            outcome_after=after,
            output_before=first["composed_output"],
            output_after=rows["composed_output"],
        )[before != after]
        parts.append(part.sort_values("change", key=lambda c: c.map(CHANGES.index), kind="stable"))
    return pd.concat(parts, ignore_index=True)


def warnings(tables: Tables, records: Mapping[str, Record]) -> list[str]:
    """A sentence for each way, other than its model, in which a diagnosis is unlike the first."""
    base, *others = tables
    return [
        f"{base} and {name} {sentence}"
        for name in others
        for sentence in (
            *_unlike_prompts(tables[base], tables[name]),
            *_unlike_records(records[base], records[name]),
            *_unlike_labels(tables[base], tables[name]),
        )
    ]


def _unlike_prompts(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    columns = [
        name for name in ("composed_prompt", *HOP_PROMPTS) if name in ours and name in theirs
    ]
    unlike = ours[columns] != theirs[columns]
    if count := unlike.any(axis=1).sum():
        at = unlike.any(axis=1).idxmax()
        one, other = (rows.at[at, unlike.loc[at].idxmax()] for rows in (ours, theirs))
        yield (
            f"differ in the prompts of {counted(count, 'chain')}, such as"
            f" {one or '(not asked)'!r} against {other or '(not asked)'!r}."
        )


def _unlike_records(ours: Record, theirs: Record) -> Iterator[str]:
    if ours["style"] != theirs["style"]:
        yield f"differ in the style of their prompts: {ours['style']} against {theirs['style']}."
    if not _same_demonstrations(ours, theirs):
        yield "were asked after different demonstrations."
        templates = {_template(ours), _template(theirs)}
        if None not in templates and len(templates) > 1:
            yield "also differ in their prompts by a chat template."
    elif ours["opening"] != theirs["opening"]:
        yield "have the same demonstrations, but a chat template makes their prompts differ."
    versions = [record.get("scoring", 1) for record in (ours, theirs)]
    if versions[0] != versions[1]:
        yield (
            f"differ in their scoring: version {versions[0]} against {versions[1]}. One output may"
            " be right in one and wrong in the other, so run the older diagnosis again."
        )


def _template(record: Record) -> str | None:
    """What comes before the demonstrations. An older record does not say where they start."""
    if "demonstrations" not in record:
        return None
    return record["opening"].removesuffix("".join(f"{n}\n" for n in record["demonstrations"]))


def _same_demonstrations(ours: Record, theirs: Record) -> bool:
    if "demonstrations" in ours and "demonstrations" in theirs:
        return ours["demonstrations"] == theirs["demonstrations"]
    # An older record has only the opening, in which they follow any chat template.
    short, long = sorted((ours["opening"], theirs["opening"]), key=len)
    return long.endswith(short) if short else not long


def _unlike_labels(ours: pd.DataFrame, theirs: pd.DataFrame) -> Iterator[str]:
    columns = [name for name in ("bridge", "answer", *ALIASES) if name in ours and name in theirs]
    unlike = ours[columns].apply(spelling) != theirs[columns].apply(spelling)
    if count := unlike.any(axis=1).sum():
        at = unlike.any(axis=1).idxmax()
        column = unlike.loc[at].idxmax()
        yield (
            f"differ in the names that scoring takes as right, for {counted(count, 'chain')},"
            f" such as the {column} {ours.at[at, column][:80]!r} against"
            f" {theirs.at[at, column][:80]!r}."
        )
