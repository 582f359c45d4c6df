"""Decide whether an output gives an entity as its answer."""

import math
import numbers
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import regex

from compositional.core import arguments
from compositional.data.chains import sentences
from compositional.data.chains.spelling import canonical, joined, letters, without_article, words

VERSION = 3  # Of the rule. A diagnosis stores it, since marks by two rules do not compare.
MAX_CHARACTERS = 1000  # Of an output, after any thinking. An answer comes sooner.

_THINKING = regex.compile(r"\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)", regex.DOTALL)
# Harvard will do for Harvard University. But Oxford University will not do for Oxford.
_OPTIONAL = regex.compile(
    rf"^{sentences.BEFORE_A_NAME}\.? |,? (?:{sentences.AFTER_A_NAME}\.?|University)$"
)
_SYMBOL = regex.compile(r"(?!\ufffd)[\p{Sc}\p{Sm}\p{So}%‰#&@§]")
_LINE_END = regex.compile(r"\.?[^\S\n]*(?:\n|\Z)")


class _Answer(NamedTuple):
    text: str  # As the output spells it.
    is_direct: bool  # Whether it is the very answer given, and not a place for it, say.


def is_right(
    output: str, answer: str, aliases: Iterable[str] = (), *, bridge: Iterable[str] = ()
) -> bool:
    """Whether a model's raw output gives the answer or an alias ([the rule](methods.md#scoring)).

    The output may be a bare name, the rest of a sentence, or a chat model's reply. The name must
    be whole, and be given as the answer: not denied, and not only mentioned. `bridge` has the name
    or names of a chain's bridge. An output that only repeats one of them is wrong.

    It reads a bare answer to the end of its sentence, and a reply to the end of its first
    paragraph, after any `<think>` block and within 1,000 characters. It does not see the question,
    so "Paris is the capital of France" is right for either name. It converts no units, reads no
    ambiguous date such as 04/03/1921, and lets "of" follow a name, as in "Lawrence of Arabia".

    >>> is_right("The capital of Colombia is **Bogota**.", "Bogotá")
    True
    >>> is_right(" March 4, 1921.", "4 March 1921"), is_right("the U.S.", "America", ["US"])
    (True, True)
    >>> is_right("Mexico City", "Mexico"), is_right("It is Lyon, not Paris.", "Paris")
    (False, False)
    >>> is_right("the Niger River", "Niger", bridge="Niger River")
    False
    """
    answer = arguments.text("answer", _text("answer", answer))
    names = [*answer.split("|"), *_listed("aliases", aliases)]
    output, given = _text("output", output), _listed("bridge", bridge)
    return output.strip() == answer.strip() or bool(matched_name(output, names, given))


def normalize(text: str) -> str:
    """Letters and digits alone, with no article, case or accents: "The U.S." gives "us".

    A name that has none, as "$", gives its symbols.
    """
    return letters(without_article(text)) or "".join(_SYMBOL.findall(text))


def matched_name(output: str, names: Iterable[str], given: Collection[str] = ()) -> str:
    """The answer as the output spells it, if that is one of the names, and otherwise "".

    `given` names the subject or the bridges that the question starts from. To repeat one of them
    is no answer, unless it is itself among `names`.
    """
    return next((answer.text for answer in _answers(output, names, given)), "")


def same_answer(output: str, other: str) -> bool:
    """Whether two outputs give an answer, and the same one."""
    answer = normalize(extract_answer(output))
    return bool(answer) and answer == normalize(extract_answer(other))


def leads_with(output: str, names: Iterable[str], given: Collection[str] = ()) -> bool:
    """Stricter: the name is the very answer given. "Lyon, France" does not lead with France."""
    return any(answer.is_direct for answer in _answers(output, names, given))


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


def _answers(output: str, names: Iterable[str], given: Collection[str]) -> Iterator[_Answer]:
    """Each mention of one of the names that gives it as the answer."""
    written = [form.strip() for name in names for form in (name, without_article(name))]
    written = list(dict.fromkeys(filter(None, written)))
    output = output.lstrip()
    for name in written:  # The very name on a line of its own needs no reading.
        if output.startswith(name) and _LINE_END.match(output, len(name)):
            yield _Answer(name, is_direct=True)

    forms = {form for name in written for form in _forms(name)} - {""}
    text, ends = reply(output)
    first_sentence = sentences.plain(text[: ends[0]])
    mentions = [*_with_symbols(text, written, ends[-1]), *_mentions(text, forms, limit=ends[-1])]
    for start, end in mentions:
        if _only_repeats(text, start, end, written=written, given=given):
            continue
        sentence_start = max((at + 1 for at in ends if at < start), default=0)
        sentence_end = min((at for at in ends if at >= end), default=end)
        name = text[start:end]
        before = sentences.plain(text[sentence_start:start])
        after = sentences.plain("x" + text[end:sentence_end])[1:]  # The x holds the name's place.
        before = sentences.without_modifier(before, name, after)
        if len(forms) == 1:  # With "Chilean peso" among the names, "Mexican peso" is none of them.
            before = sentences.without_country(before, name)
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


def _only_repeats(
    text: str, start: int, end: int, *, written: Collection[str], given: Collection[str]
) -> bool:
    """Whether a mention of the answer is a given name, or a part of one, as in "Mount Kenya"."""
    own = set(map(_exact, written))
    others = [without_article(name) for name in given if _exact(name) not in own]
    if not others:
        return False
    others += [regex.sub(r"^(.+) River$|^River (.+)$", _turned, name) for name in others]
    is_exact = _exact(text[start:end]) in own  # Perú is then the answer, and Peru the bridge.
    for first, last in _mentions(text, set(map(canonical, others)) - {""}, limit=end):
        if first <= start and end <= last and not (is_exact and (first, last) == (start, end)):
            return True
    return False


def _exact(name: str) -> str:
    """A name with its accents and signs, though in any case and with no article."""
    return unicodedata.normalize("NFC", without_article(name).strip()).casefold()


def _turned(river: regex.Match) -> str:
    return f"River {river[1]}" if river[1] else f"{river[2]} River"


def _is_ruled_out(before: str, name: str, after: str, forms: set[str]) -> bool:
    """Whether a mention is of something else, is denied, or is hedged with another name."""
    alternative = sentences.alternative(after)
    return (
        sentences.in_a_longer_name(before, name, after)
        or sentences.is_denied(before, after)
        or sentences.is_a_plain_word(before, name, after)
        or sentences.is_an_adjective(before, name, after)
        or sentences.starts_a_compound(name, after)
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


def _with_symbols(text: str, names: Iterable[str], limit: int) -> Iterator[tuple[int, int]]:
    """The spans of those names that are not found by their words alone, as "₨" and ".it"."""
    for name in names:
        if name in text and not regex.match(r"[\p{L}\p{N}]", name):
            alone = rf"(?<![\w\p{{Sc}}]){regex.escape(name)}(?![\w\p{{Sc}}])"
            yield from (at.span() for at in regex.finditer(alone, text) if at.start() < limit)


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


def _listed(argument: str, names: Any) -> list[str]:
    """Names as a table's cell may hold them."""
    if names is None or (isinstance(names, float) and math.isnan(names)):
        return []
    if isinstance(names, str):
        return names.split("|")
    return [_text(f"Each of {argument}", n) for n in arguments.listed(argument, names, "names")]


def _text(argument: str, value: Any) -> str:
    """A table's cell may hold a year as a number."""
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if is_number and value == value:  # NaN does not equal itself.
        return str(value)
    if not isinstance(value, str):
        raise arguments.refusal(argument, "text", value)
    return value
