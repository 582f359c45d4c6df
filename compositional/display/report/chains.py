"""A diagnosis's chains, each with its prompts, its outputs and the evidence for its kind."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pandas as pd

from compositional.data.chains.columns import BRIDGES, ENTITIES, HOPS
from compositional.display import tables
from compositional.display.charts import lens
from compositional.display.report import parts
from compositional.display.report.parts import Section

LISTED = 5_000  # Chains of each outcome, at most. A browser is slow with more.
_OUTCOMES = {
    "failure": (
        "The failures",
        "The model knows each hop of these, and answers the composed prompt wrongly. Open one for"
        " its prompts, the evidence for its kind, and the lens's picture.",
    ),
    "a hop unknown": (
        "Chains with an unknown hop",
        "These are not in the gap. Each shows the first hop that was scored as wrong. If the model"
        " was right under another name, add that name to the chain's bridge_aliases or"
        " answer_aliases, after a |, and diagnose again. Outputs that share a word with a wanted"
        " name come first.",
    ),
    "success": (
        "The successes",
        "The model answers each hop of these rightly, and the composed prompt too. Open one for the"
        " prompts that tell a composed success from a shortcut.",
    ),
}
_ABLATIONS = {
    "short_cut": "Short-cut, with the subject for the bridge",
    "no_first_hop": "With the first relation taken out",
    "no_subject": "With the subject taken out",
}
_TWO_HOP_SHORT_CUT = "Short-cut, with the first relation taken out"
_SHORTCUTS = {  # By `shortcut_from`.
    "subject": "The model is right with the first relation taken out, so a shortcut answers it.",
    "relations": "The model is right with the subject taken out, so a shortcut answers it.",
    "untested": "A prompt that tests it for a shortcut could not be written.",
}
_LONG_WORD = re.compile(r"\w{4,}")

Row = dict[str, Any]


class Line(NamedTuple):
    """One prompt of a chain."""

    label: str
    prompt: str
    output: str
    right: bool | None = None  # None where it is not scored.
    wanted: str = ""
    aliases: str = ""
    alias_column: str = ""  # Where the output belongs, if it may be another name for the answer.


class Entry(NamedTuple):
    """One chain, which is folded to its `head` and `label`."""

    chain: int
    head: Line
    label: str
    lines: list[Line]
    notes: str
    picture: dict[str, Any] | None


def sections(items: pd.DataFrame, pictures: pd.DataFrame) -> Iterator[Section]:
    """A section for each outcome that some chain has."""
    picture_of = dict(list(pictures.groupby("chain")))
    for outcome, (heading, text) in _OUTCOMES.items():
        rows = items[items["outcome"] == outcome]
        if rows.empty:
            continue
        entries = [_entry(row, picture_of) for row in rows.to_dict("records")]
        if outcome == "a hop unknown":
            entries.sort(key=lambda entry: not entry.head.alias_column)
        if len(entries) > LISTED:
            text += f" These are the first {LISTED:,} of {len(entries):,}, which items.csv has."
            entries = entries[:LISTED]
        listing = tables.filtered(parts.macros.chains(entries), len(entries), "chain")
        yield Section(heading, text, listing)


def empty_picture(pictures: pd.DataFrame) -> Any:
    """The chart that report.js fills with each failure's ranks."""
    placeholder = {"position": 0, "token": "", "layer": 0, "top": "", "target": "", "rank": 1}
    rows = pd.DataFrame([placeholder]).assign(counted=True, panel="")
    return lens.failure(rows, lens.worst_rank(pictures))


def _compact(tokens: pd.DataFrame, row: Row) -> dict[str, Any]:
    """A picture as report.js reads it, with lists by layer. A tidy table would be far larger."""
    targets = tokens.filter(ENTITIES).dropna(axis=1)
    labels = lens.marked_tokens(tokens)
    ranks = targets.to_dict("records")
    return {
        "panels": [(target, lens.panel_name(target, row[target])) for target in targets],
        "tokens": list(zip(labels, tokens["counted"].tolist(), tokens["top"], ranks, strict=True)),
    }


def _entry(row: Row, picture_of: dict[Any, pd.DataFrame]) -> Entry:
    bridges = BRIDGES[: row["hops"] - 1]
    hops = [
        _line(row, hop, label=_words(hop).capitalize(), entity=entity)
        for hop, entity in zip(HOPS, [*bridges, "answer"], strict=False)
    ]
    composed = _line(row, "composed", label="Composed", entity="answer")
    from_subject = [
        _line(row, bridge, label=f"The {_words(bridge)}, from the subject", entity=bridge)
        for bridge in bridges[1:]
    ]
    labels = _ABLATIONS if row["hops"] > 2 else _ABLATIONS | {"short_cut": _TWO_HOP_SHORT_CUT}
    ablated = [
        Line(label, prompt=row.get(f"{name}_prompt", ""), output=row.get(f"{name}_output", ""))
        for name, label in labels.items()
    ]
    asked = [line for line in (composed, *from_subject, *ablated) if line.prompt]

    head, label = composed, ""
    notes = [f"Relations: {row['relations']}."]
    tokens = picture_of.get(row["chain"])
    wrong_hops = [line for line in hops if line.right is False]
    if wrong_hops:
        head = wrong_hops[0]
        label = head.label.lower()
    if row["shortcut_from"] in _SHORTCUTS:
        notes.append(_SHORTCUTS[row["shortcut_from"]])
    if row["outcome"] == "success":
        label = row["success_type"]
    if row["outcome"] == "failure":
        label = row["error_type"]
        notes += _evidence(row, bridges)
        if tokens is None:
            notes.append(
                f"Only {len(picture_of):,} failures have a picture. Diagnose a smaller file."
            )
        elif tokens["cropped"].any():
            notes.append(f"The picture has only the prompt's last {len(tokens)} tokens.")
    picture = None if tokens is None else _compact(tokens, row)
    return Entry(
        row["chain"], head, label, lines=hops + asked, notes=" ".join(notes), picture=picture
    )


def _line(row: Row, name: str, *, label: str, entity: str) -> Line:
    """The prompt whose columns start with `name`, and whose answer is in the column `entity`."""
    correct = row.get(f"{name}_correct")
    right = None if pd.isna(correct) else bool(correct)
    output = row[f"{name}_output"]
    aliases = row[f"{entity}_aliases"].replace("|", " | ")
    near_miss = right is False and _shares_a_word(output, f"{row[entity]} {aliases}")
    return Line(
        label=label,
        prompt=row[f"{name}_prompt"],
        output=output,
        right=right,
        wanted=row[entity],
        aliases=aliases,
        alias_column=f"{entity}_aliases" if near_miss else "",
    )


def _shares_a_word(output: str, names: str) -> bool:
    """Whether a short output has a word of a name, as "Tolstoy" has of "Leo Tolstoy"."""
    said = set(_LONG_WORD.findall(output.casefold()))
    wanted = set(_LONG_WORD.findall(names.casefold()))
    return len(output.split()) <= 4 and bool(said & wanted)


def _evidence(row: Row, bridges: tuple[str, ...]) -> list[str]:
    """Why a failure has its kind of error, and what else the lenses saw."""
    longer = len(bridges) > 1
    any_bridge = "a bridge" if longer else "the bridge"
    last_bridge = "the last bridge" if longer else "the bridge"
    sees = f"a lens that passed its controls sees {last_bridge} in the middle layers"
    misses = f"a lens that passed its controls does not see {last_bridge} in the middle layers"
    unread = "no lens that passed its controls could read this chain"
    reasons = {
        "incomplete reasoning": f"the output names {any_bridge}",
        "short-cut": "the short-cut prompt gets the same answer",
        "distortion": misses,
        "hasty answer": sees,
        "undetermined": f"its kind turns on whether the model found {last_bridge}, and {unread}",
    }
    if pd.isna(row["is_short_cut"]):
        reasons["undetermined"] = "its short-cut prompt could not be asked"
    kind = row["error_type"]
    found = [f"{kind.capitalize()}: {reasons[kind]}."]
    if kind in ("incomplete reasoning", "short-cut"):
        if pd.isna(row["bridge_seen"]):
            found.append(f"That needs no lens, and {unread}.")
        else:
            found.append(f"Also, {sees if row['bridge_seen'] else misses}.")

    ranks = [f"{row[f'{bridge}_rank']:,.0f} for the {_words(bridge)}" for bridge in bridges]
    found.append(f"At the tokens marked ►, the logit lens's best rank is {', and '.join(ranks)}.")
    if row.get("lost_first"):
        found.append(f"By asking, the {_words(row['lost_first'])} was lost first.")
    if row.get("lost_first_in_lens"):
        found.append(f"In the lens, the {_words(row['lost_first_in_lens'])} was lost first.")
    return found


def _words(column: str) -> str:
    return column.replace("_", " ")
