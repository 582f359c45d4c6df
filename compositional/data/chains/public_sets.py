"""Map a record of each public set onto our columns.

Their fields hold lists: as JSON has them, or as a table prints them.
"""

import ast
import functools
import json
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from compositional.data.chains.chain import Entity, Relation
from compositional.data.chains.columns import BRIDGES, HOPS, is_blank, read_cells

Cells = Mapping[str, Any]

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)  # What a mapping trips over.

_WORDS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_ITEM = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+"|-?\d++(?:\.\d+)?"""
_ITEMS = re.compile(_ITEM)
_PRINTED = re.compile(rf"\s*[(\[](?:[\s,()\[\]]++|{_ITEM})*+")


class SkipRow(Exception):
    """A row is not a chain to ask, and that is no mistake of the user's. It gives the reason."""


def mquake(record: Cells) -> Cells:
    """Zhong et al. 2023, with each case's true answers."""
    steps = _parsed(record["single_hops"])
    if not 2 <= len(steps) <= len(HOPS):
        raise SkipRow("it does not have two to four hops")
    try:
        return _mquake_cells(record, steps)
    except MALFORMED:
        if len(steps) == 2:
            raise
        # It must not stop those who ask for the file's two-hop cases alone.
        raise SkipRow(f"it has {len(steps)} hops, and is not as in MQuAKE") from None


def _mquake_cells(record: Cells, steps: list[Cells]) -> Cells:
    facts = _parsed(record["orig"])
    coded, labelled = facts["triples"], facts["triples_labeled"]  # Subject, relation, object.
    cells: dict[str, Any] = {}
    for hop, (_, code, _), (_, label, _) in zip(HOPS[: len(steps)], coded, labelled, strict=True):
        cells[hop] = _mquake_relation(code, label)
    *bridges, answer = [
        Entity(_tidy_name(step["answer"]), _wikidata_aliases(step.get("answer_alias")))
        for step in steps
    ]
    cells.update(zip(BRIDGES, bridges, strict=False))
    further = _wikidata_aliases(record.get("answer_extended"))  # MQuAKE-T counts these as right.
    cells["answer"] = Entity(answer.name, answer.aliases + further)
    cells["id"] = int(str(record["case_id"]).removesuffix(".0"))
    cells["subject"] = _tidy_name(labelled[0][0])
    return cells


@functools.lru_cache(maxsize=1_000)
def _mquake_relation(code: str, label: str) -> Relation:
    nouns = _WORDS["mquake"]["nouns"].get(code, [f"{label} of"])
    return Relation(code, tuple(f"the {noun} {{}}" for noun in nouns))


def _tidy_name(value: Any) -> str:
    texts = read_cells({"subject": value})["subject"]
    if not texts:
        raise ValueError("a name is empty")
    return texts[0]


def musique(record: Cells) -> Cells:
    """Trivedi et al. 2022, where each step asks about the answer before it."""
    if is_blank(record.get("question_decomposition")):
        raise SkipRow("it has no question_decomposition, as in MuSiQue's test files")
    if str(record.get("answerable")).lower() == "false":  # An answerable row asks the same.
        raise SkipRow("it is marked as unanswerable")
    steps = _parsed(record["question_decomposition"])
    if not 2 <= len(steps) <= len(HOPS):
        raise SkipRow("it does not have two to four hops")
    *bridges, last_answer = [str(step["answer"] or "") for step in steps]
    questions = [step["question"] for step in steps]
    # "#1" stands for the first step's answer. A larger number than any so far is part of a name.
    for previous, question in enumerate(questions[1:], 1):
        numbers = map(int, re.findall(r"#(\d+)", question))
        if {number for number in numbers if number <= previous} != {previous}:
            raise SkipRow("its steps do not form one chain, each resting on the one before")

    subject, is_triple, _ = questions[0].partition(">>")
    relations = [question.partition(">>")[2].strip() for question in questions]
    cells = {
        "subject": subject if is_triple else "",
        "first_hop_prompt": _musique_prompt(questions[0]),
        "composed_prompt": _with_question_mark(record["question"] or ""),
        "answer": [*names(record.get("answer")), last_answer],
        "answer_aliases": names(record.get("answer_aliases")),
        "relations": " → ".join(relations) if all(relations) else "",
    }
    for number, bridge in enumerate(bridges, 1):
        cells[BRIDGES[number - 1]] = [bridge]
        next_question = bridge.join(re.split(rf"#{number}(?!\d)", questions[number]))
        cells[f"{HOPS[number]}_prompt"] = _musique_prompt(next_question)
    return cells


def _musique_prompt(step: str) -> str:
    """A step as a question. It may be a subject and a relation, as "Green >> performer"."""
    subject, is_triple, relation = step.partition(">>")
    if not is_triple:
        return _with_question_mark(step)
    subject, relation = subject.strip(), relation.strip()
    if question := _WORDS["musique"]["questions"].get(relation):
        return question.format(subject)
    if re.search(r" (of|by|at|in|on|to|for|from|with|after)$", relation):
        return f"What is {subject} {relation}?"
    pronoun = "Who" if relation in _WORDS["musique"]["people"] else "What"
    return f"{pronoun} is the {relation} of {subject}?"


def _with_question_mark(question: str) -> str:
    """Those that came from search queries have none, and would be taken for a sentence's start."""
    question = question.strip()
    return question if not question or question.endswith(("?", ".")) else f"{question}?"


def memory_injections(record: Cells) -> Cells:
    """Sakarvadia et al. 2023. Neither file asks the first hop. The larger has both facts."""
    subject, first, bridge = names(record.get("fact1")) or ("", "", "")
    _, second, _ = names(record.get("fact2")) or ("", "", "")
    return {
        "subject": subject,
        "second_hop_prompt": record.get("explicit_sentence"),
        "composed_prompt": record.get("obscure_sentence"),
        "description": record.get("obscure_entity"),
        "bridge": [record.get("explicit_entity")],
        "bridge_aliases": [bridge] if bridge != record.get("explicit_entity") else [],
        "answer": [record.get("answer")],
        "relations": f"{first} → {second}" if first and second else "",
    }


def two_hop_fact(record: Cells) -> Cells:
    """Yang et al. 2024, for SOCRATES too."""

    def aliases(entity: str) -> list[str]:
        usual = record.get(f"{entity}.value")  # The set lists it among them.
        listed = _wikidata_aliases(record.get(f"{entity}.aliases"))
        return [name for name in listed if name != usual]

    return {
        "subject": record.get("e1.value"),
        "first_hop_prompt": record.get("r1(e1).prompt"),
        "second_hop_prompt": record.get("r2(e2).prompt"),
        "composed_prompt": record.get("r2(r1(e1)).prompt"),
        "description": record.get("mu.value"),
        "bridge": [record.get("e2.value")],
        "bridge_aliases": aliases("e2"),
        "answer": [record.get("e3.value")],
        "answer_aliases": aliases("e3"),
        "relations": record.get("fact_comp_type"),
    }


def celebrities(record: Cells) -> Cells:
    """Press et al. 2023. Each answer is a list of all that are right."""
    answers = names(record.get("Answer")) + names(record.get("A2"))
    return {
        "subject": record.get("person"),
        "first_hop_prompt": record.get("Q1"),
        "second_hop_prompt": record.get("Q2"),
        "composed_prompt": record.get("Question"),
        "bridge": names(record.get("A1")),
        "answer": answers[:1],
        "answer_aliases": [name for name in answers if name != answers[0]],
        "relations": record.get("category"),
    }


def names(value: Any) -> list[str]:
    """All in a list, or in tuples of tuples. Anything else is one name."""
    if is_blank(value):
        return []
    if isinstance(value, str):
        return _printed_names(value)
    if not isinstance(value, Iterable):
        return [str(value)]
    found = []
    for item in value:
        if type(item) is str:
            found.append(item)
        else:
            found += names(item)
    return found


def _wikidata_aliases(value: Any) -> tuple[str, ...]:
    """Less the two-letter codes: with "IT", the output "It is unknown" would name Italy."""
    return tuple([alias for alias in names(value) if len(alias) > 2 or alias in ("US", "UK")])


def _parsed(value: Any) -> Any:
    """A list or a dict, which a table holds as JSON or as Python prints it."""
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return _literal(value)


def _printed_names(text: str) -> list[str]:
    """Many times as fast as evaluating the whole, which matters to a million aliases."""
    parts = text.split("'")
    quoted, between = parts[1::2], "".join(parts[::2])
    simply_quoted = len(parts) % 2 == 1 and "\\" not in text  # In single quotes, with no escape.
    if simply_quoted and between.startswith(("(", "[")) and not between.strip("([, ])"):
        return quoted
    if not _PRINTED.fullmatch(text):
        if re.match(r"""\s*[(\[]+['"‘’“”]""", text):  # Cut short, or its quotes were curled.
            raise SkipRow("a printed list in it cannot be read")
        return [text]
    return [_literal(item) if "\\" in item else _unquoted(item) for item in _ITEMS.findall(text)]


def _unquoted(item: str) -> str:
    return item[1:-1] if item[0] in "'\"" else item


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (SyntaxError, ValueError, MemoryError, RecursionError):
        raise ValueError("a printed list cannot be read") from None
