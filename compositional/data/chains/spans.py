"""Find a chain's parts in its finished prompts, which have no slot to say where they are."""

import os
import re
from collections.abc import Iterable

from compositional.data.chains.chain import Chain, Relation
from compositional.data.chains.matching import without_article

Span = tuple[int, int]


def find(text: str, names: Iterable[str]) -> Span | None:
    """Where the text last has the first of these names that it has, in any letter case."""
    forms = (form for name in names for form in (name, without_article(name)))
    for form in filter(str.strip, forms):
        words = r"\s+".join(map(re.escape, form.split()))
        # Not \b, since scripts with no spaces have no such boundaries.
        if found := list(re.finditer(rf"(?<![a-z0-9]){words}(?![a-z0-9])", text, re.IGNORECASE)):
            return found[-1].span()
    return None


def around_bridge(chain: Chain) -> tuple[str, str] | None:
    """What stands before and after the bridge's name in the last hop's finished prompt."""
    prompt = chain.steps[-1].prompt
    span = find(prompt, chain.bridges[-1].names)
    return (prompt[: span[0]], prompt[span[1] :]) if span else None


def description(chain: Chain) -> Span | None:
    """Where the finished composed prompt describes the last bridge.

    The user may say. Otherwise it is the phrase that the hops make, or else whatever stands in the
    place of the bridge's name in a prompt that is otherwise the last hop's.
    """
    text, made = chain.composed_prompt, chain.nested(chain.hops - 1).wordings
    if span := find(text, [chain.description, *(w.replace("{}", chain.subject) for w in made)]):
        return span
    before, after = around_bridge(chain) or ("", "")
    same = re.fullmatch(f"{re.escape(before)}(.+){re.escape(after)}", text, re.I | re.S)
    return same.span(1) if same and (before or after) else None


def described_as(chain: Chain) -> str:
    """Those words, or ""."""
    return chain.composed_prompt[slice(*description(chain) or (0, 0))]


def last_relation(chain: Chain) -> Relation | tuple[str, str] | str:
    """A value that is equal for chains whose last hops ask the same thing of their bridges."""
    step = chain.steps[-1]
    return step.relation if step.relation.wordings else around_bridge(chain) or step.prompt


def difference(text: str, other: str) -> str:
    """The words of `text` between those that it shares with `other` at each end."""
    own, theirs = (re.findall(r"\w+|\W", each) for each in (text, other))
    start = len(os.path.commonprefix([own, theirs]))  # noqa: RUF071
    end = len(os.path.commonprefix([own[start:][::-1], theirs[start:][::-1]]))  # noqa: RUF071
    return "".join(own[start : len(own) - end]).strip()
