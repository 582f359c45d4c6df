"""MuSiQue's questions, where each step asks about the answer before it (Trivedi et al. 2022)."""

import re

from compositional.data.chains.columns import BRIDGES, HOPS, is_blank
from compositional.data.chains.fields import Cells, PassedOver, names, nested

# A step may be a Wikidata relation, as "Green >> performer". These are not nouns or participles.
_QUESTIONS = {
    "located in the administrative territorial entity": "In which region is {} located?",
    "located on terrain feature": "On which terrain feature is {} located?",
    "contains administrative territorial entity": "Which region does {} contain?",
    "shares border with": "What does {} share a border with?",
    "educated at": "Where was {} educated?",
    "founded by": "Who founded {}?",
    "has part": "What is a part of {}?",
    "follows": "What does {} follow?",
    "instance of": "What is {} an instance of?",
    "member of": "What is {} a member of?",
    "member of sports team": "Which sports team is {} a member of?",
    "member of political party": "Which political party is {} a member of?",
    "award received": "Which award did {} receive?",
}
_PEOPLE = {"spouse", "father", "mother", "child", "sibling", "cast member", "performer", "author"}
_PEOPLE |= {"director", "producer", "composer", "creator", "screenwriter", "presenter"}


def cells(record: Cells) -> Cells:
    if is_blank(record.get("question_decomposition")):
        raise PassedOver("it has no question_decomposition, as in MuSiQue's test files")
    if str(record.get("answerable")).lower() == "false":  # Its twin asks the same question.
        raise PassedOver("it is marked as unanswerable")
    steps = nested(record["question_decomposition"])
    if not 2 <= len(steps) <= len(HOPS):
        raise PassedOver("it does not have two to four hops")
    *bridges, last = answers = [str(step["answer"] or "") for step in steps]
    asked = [step["question"] for step in steps]
    for at, question in enumerate(asked[1:], 1):
        if {n for n in map(int, re.findall(r"#(\d+)", question)) if n <= at} != {at}:
            raise PassedOver("its steps do not form one chain, each resting on the one before")
    subject, is_triple, _ = asked[0].partition(">>")
    relations = [question.partition(">>")[2].strip() for question in asked]
    return {
        "subject": subject if is_triple else "",
        **{name: [bridge] for name, bridge in zip(BRIDGES, bridges, strict=False)},
        **{f"{HOPS[at]}_prompt": _prompt(text, at, answers) for at, text in enumerate(asked)},
        "composed_prompt": _with_mark(record["question"] or ""),
        "answer": [*names(record.get("answer")), last],
        "answer_aliases": names(record.get("answer_aliases")),
        "relations": " → ".join(relations) if all(relations) else "",
    }


def _prompt(step: str, at: int, answers: list[str]) -> str:
    """The step as a question that stands alone. In the second step, "#1" is the first's answer."""
    if at:
        step = re.sub(rf"#{at}(?!\d)", lambda _: answers[at - 1], step)
    subject, is_triple, relation = (part.strip() for part in step.partition(">>"))
    if not is_triple:
        return _with_mark(step)
    if relation in _QUESTIONS:
        return _QUESTIONS[relation].format(subject)
    if re.search(r" (of|by|at|in|on|to|for|from|with|after)$", relation):
        return f"What is {subject} {relation}?"
    return f"{'Who' if relation in _PEOPLE else 'What'} is the {relation} of {subject}?"


def _with_mark(question: str) -> str:
    """Those that came from search queries have none, and would be taken for a sentence's start."""
    question = question.strip()
    return question if not question or question.endswith(("?", ".")) else f"{question}?"
