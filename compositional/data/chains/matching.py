"""Decide whether an output gives an entity as its answer."""

import math
import numbers
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import regex

from compositional.core import arguments
from compositional.data.chains import sentences
from compositional.data.chains.spelling import canonical, joined, letters, without_article, words

VERSION = 2  # Of the rule. A diagnosis stores it, since marks by two rules do not compare.
MAX_CHARACTERS = 1000  # Of an output, after any thinking. An answer comes sooner.

_THINKING = regex.compile(r"\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)", regex.DOTALL)
# Harvard will do for Harvard University. But Oxford University will not do for Oxford.
_OPTIONAL = regex.compile(
    rf"^{sentences.BEFORE_A_NAME}\.? |,? (?:{sentences.AFTER_A_NAME}\.?|University)$"
)


class _Answer(NamedTuple):
    text: str  # As the output spells it.
    is_direct: bool  # Whether it is the very answer given, and not a place for it, say.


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
    if aliases is None or (isinstance(aliases, float) and math.isnan(aliases)):  # An empty cell.
        aliases = ()
    elif isinstance(aliases, str):
        aliases = aliases.split("|")
    names = arguments.text("answer", _text("answer", answer)).split("|")
    names += [_text("Each alias", name) for name in arguments.listed("aliases", aliases, "names")]
    return bool(matched_name(_text("output", output), names))


def normalize(text: str) -> str:
    """Letters and digits alone, with no article, case or accents: "The U.S." gives "us"."""
    return letters(without_article(text))


def matched_name(output: str, names: Iterable[str]) -> str:
    """The answer as the output spells it, if that is one of the names, and otherwise ""."""
    return next((answer.text for answer in _answers(output, names)), "")


def leads_with(output: str, names: Iterable[str]) -> bool:
    """Stricter: the name is the very answer given. "Lyon, France" does not lead with France."""
    return any(answer.is_direct for answer in _answers(output, names))


def extract_answer(output: str) -> str:
    """With no name to look for: the one that a reply in sentences gives, or else the output."""
    text = sentences.plain(output)
    if not sentences.is_prose(text):
        return output
    return sentences.first_name(text) or output


def reply(output: str) -> tuple[str, list[int]]:
    """The output after any thinking, and the ends of those of its sentences that are read."""
    thinking = _THINKING.match(output)
    if thinking:
        output = output[thinking.end() :]
    text = output.lstrip()[:MAX_CHARACTERS]
    ends = sentences.ends(text)
    first_sentence = sentences.plain(text[: ends[0]])
    return text, ends if sentences.is_prose(first_sentence) else ends[:1]


def _answers(output: str, names: Iterable[str]) -> Iterator[_Answer]:
    """Each mention of one of the names that gives it as the answer."""
    forms = {form for name in names for form in _forms(name)} - {""}
    text, ends = reply(output)
    first_sentence = sentences.plain(text[: ends[0]])
    for start, end in _mentions(text, forms, limit=ends[-1]):
        sentence_start = max((at + 1 for at in ends if at < start), default=0)
        sentence_end = min((at for at in ends if at >= end), default=end)
        name = text[start:end]
        before = sentences.plain(text[sentence_start:start])
        after = sentences.plain("x" + text[end:sentence_end])[1:]  # The x holds the name's place.
        before = sentences.without_modifier(before, name, after)
        if _is_ruled_out(before, name, after, forms):
            continue

        earlier_answer = sentences.answer_so_far(sentences.plain(text[:start]) + "x")
        is_direct = not earlier_answer and sentences.is_direct(before)
        if earlier_answer:  # It may have been a bridge.
            counts = sentences.refers_back(before, earlier_answer)
        elif is_direct:
            counts = True
        else:
            counts = sentence_start == 0 and not sentences.in_passing(first_sentence, before, after)
        if counts or sentences.glosses(before, after):
            # With the article, or the opening quote, that the model would say first.
            article = regex.search(r"(?i)(?:^\W*(?:an? )?|\bthe )$|^\W*the $", text[:start])
            yield _Answer(text[article.start() if article else start : end], is_direct)


def _is_ruled_out(before: str, name: str, after: str, forms: set[str]) -> bool:
    """Whether a mention is of something else, is denied, or is hedged with another name."""
    alternative = sentences.alternative(after)
    return (
        sentences.in_a_longer_name(before, name, after)
        or sentences.is_denied(before, after)
        or sentences.is_a_plain_word(before, name, after)
        or sentences.is_an_adjective(before, name, after)
        or (bool(alternative) and forms.isdisjoint(_forms(alternative)))
    )


def _forms(name: str) -> set[str]:
    """The canonical forms that count as this name."""
    stem = without_article(name)
    forms = {canonical(name), canonical(stem), canonical(_OPTIONAL.sub("", stem))}
    if regex.search(r"(?:Europe|Asia|Africa|America)$", stem):  # "The European continent"
        adjective = canonical(stem) + ("an" if stem.endswith("e") else "n")
        forms.add(adjective + "continent")
    return forms


def _mentions(text: str, forms: set[str], *, limit: int) -> Iterator[tuple[int, int]]:
    """The spans that spell a name and start before the limit, in order, and the longest first."""
    said = words(text)
    most_words = max(map(len, forms), default=0) + 1  # A word has a letter, but "24" is two words.
    for first, word in enumerate(said):
        if word.start >= limit:
            return
        for last in reversed(range(first, min(first + most_words, len(said)))):
            is_part_of_date = last == first and not forms.isdisjoint(word.parts)
            if is_part_of_date or joined(said[first : last + 1]) in forms:
                yield word.start, said[last].end


def _text(argument: str, value: Any) -> str:
    """A table's cell may hold a year as a number."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and value == value:  # NaN does not equal itself.
        return str(value)
    if not isinstance(value, str):
        raise arguments.refusal(argument, "text", value)
    return value
