"""Decide whether an output gives an entity as its answer."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any

import regex

from compositional.core import arguments
from compositional.data.chains import sentences
from compositional.data.chains.spelling import joined, letters, spelt, without_article, words

VERSION = 2  # Of the rule. A diagnosis stores it, since marks by two rules do not compare.
MAX_CHARACTERS = 1000  # Of an output, after any thinking. An answer comes sooner.

_THINKING = regex.compile(r"\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)", regex.DOTALL)
# Harvard will do for Harvard University. But Oxford University will not do for Oxford.
_OPTIONAL = regex.compile(
    rf"^{sentences.BEFORE_A_NAME}\.? |,? (?:{sentences.AFTER_A_NAME}\.?|University)$"
)


def is_right(output: str, answer: str, aliases: Iterable[str] = ()) -> bool:
    """Whether a model's raw output gives the answer or an alias, by [this rule](scoring.md).

    The output may be a bare name, the rest of a sentence, or a chat model's reply. The name must
    be whole, and be given as the answer: not denied, and not only mentioned.

    >>> is_right("The capital of Colombia is **Bogota**.", "Bogotá")
    True
    >>> is_right(" March 4, 1921.", "4 March 1921"), is_right("the U.S.", "America", ["US"])
    (True, True)
    >>> is_right("Mexico City", "Mexico"), is_right("It is Lyon, not Paris.", "Paris")
    (False, False)
    """
    empty = aliases is None or (isinstance(aliases, float) and math.isnan(aliases))  # As in pandas.
    others = () if empty else aliases.split("|") if isinstance(aliases, str) else aliases
    names = arguments.text("answer", _text("answer", answer)).split("|")
    names += [_text("Each alias", name) for name in arguments.listed("aliases", others, "names")]
    return bool(matched_name(_text("output", output), names))


def normalize(text: str) -> str:
    """Letters and digits alone, with no article, case or accents: "The U.S." gives "us"."""
    return letters(without_article(text))


def matched_name(output: str, names: Iterable[str]) -> str:
    """The answer as the output spells it, if that is one of the names, and otherwise ""."""
    return next((spelling for spelling, _ in _answers(output, names)), "")


def leads_with(output: str, names: Iterable[str]) -> bool:
    """Stricter: the name is the very answer given. "Lyon, France" does not lead with France."""
    return any(leads for _, leads in _answers(output, names))


def extract_answer(output: str) -> str:
    """With no name to look for: the one that a reply in sentences gives, or else the output."""
    text = sentences.plain(output)
    return (sentences.is_prose(text) and sentences.first_name(text)) or output


def reply(output: str) -> tuple[str, list[int]]:
    """The output after any thinking, and the ends of those of its sentences that are read."""
    thinking = _THINKING.match(output)
    text = output[thinking.end() if thinking else 0 :].lstrip()[:MAX_CHARACTERS]
    ends = sentences.ends(text)
    return text, ends if sentences.is_prose(sentences.plain(text[: ends[0]])) else ends[:1]


def _answers(output: str, names: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """Each spelling of a name that counts, and whether it is the very answer given."""
    forms = {form for name in names for form in _forms(name)} - {""}
    text, ends = reply(output)
    first = sentences.plain(text[: ends[0]])
    for start, end in _mentions(text, forms, ends[-1]):
        opening = max((at + 1 for at in ends if at < start), default=0)
        closing = min((at for at in ends if at >= end), default=end)
        before, name = sentences.plain(text[opening:start]), text[start:end]
        after = sentences.plain("x" + text[end:closing])[1:]  # The x holds the name's place.
        before = sentences.less_a_modifier(before, name, after)
        hedge = sentences.alternative(after)
        if (
            sentences.in_a_longer_name(before, name, after)
            or sentences.is_denied(before, after)
            or sentences.is_a_plain_word(before, name, after)
            or sentences.is_an_adjective(before, name, after)
            or (hedge and not forms & _forms(hedge))
        ):
            continue
        other = sentences.given(sentences.plain(text[:start]) + "x")
        direct = not other and sentences.is_direct(before)
        if other:  # An answer came earlier, which may have been a bridge.
            counts = sentences.refers_back(before, other)
        else:
            counts = direct or not (opening or sentences.in_passing(first, before, after))
        if counts or sentences.glosses(before, after):
            # With the article, or the opening quote, that the model would say first.
            article = regex.search(r"(?i)(?:^\W*(?:an? )?|\bthe )$|^\W*the $", text[:start])
            yield text[article.start() if article else start : end], direct


def _forms(name: str) -> set[str]:
    """The spellings that count as this name."""
    bare = without_article(name)
    forms = {spelt(name), spelt(bare), spelt(_OPTIONAL.sub("", bare))}
    if regex.search(r"(?:Europe|Asia|Africa|America)$", bare):  # "The European continent"
        forms.add(spelt(bare) + ("an" if bare.endswith("e") else "n") + "continent")
    return forms


def _mentions(text: str, forms: set[str], limit: int) -> Iterator[tuple[int, int]]:
    """The spans that spell a name and start before the limit, in order, and the longest first."""
    said = words(text)
    longest = max(map(len, forms), default=0) + 1  # "24" is two words.
    for at, word in enumerate(said):
        if word.start >= limit:
            return
        for last in reversed(range(at, min(at + longest, len(said)))):
            if joined(said[at : last + 1]) in forms or (last == at and forms & {*word.parts}):
                yield word.start, said[last].end


def _text(argument: str, value: Any) -> str:
    """A table's cell may hold a year as a number."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value:
        return str(value)
    if not isinstance(value, str):
        raise arguments.refusal(argument, "text", value)
    return value


key, naming, answer_in = normalize, matched_name, extract_answer  # OLD
