"""The columns of a chain, and how what a user put in each becomes tidy text."""

import ast
import functools
import numbers
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from compositional.data.chains.matching import normalize
from compositional.errors import InputError

HOPS = ("first_hop", "second_hop", "third_hop", "fourth_hop")
BRIDGES = ("bridge", "second_bridge", "third_bridge")
ENTITIES = (*BRIDGES, "answer")
PROMPTS = (*(f"{hop}_prompt" for hop in HOPS), "composed_prompt")
NOTES = ("description", "relations")  # A file may use these headings for something else.

REQUIRED = ("subject", "first_hop", "bridge", "second_hop", "answer")  # With no finished prompts.
COLUMNS = ("subject", *HOPS, *ENTITIES, *(f"{name}_aliases" for name in ENTITIES), *PROMPTS, *NOTES)

NOUN_PHRASE = 'as in "the author of {}"'  # The example in a refusal of a hop.

# Questions and sentences, as other tools' templates are, cannot be nested.
_NOT_A_NOUN = re.compile(
    r"""
    ^(?!(?-i:WHO\ .*[a-z]))(who|whom|whose|what|which|where|when|how|why)(?![\w-])  # Not the WHO.
    | ^(is|was|are|were|does|did)\ | (\?|\ is|\ was)[:.\ ]*$
    | ^\{\}\ (is|was|are|were|has|had)\b
    | ^\{\}\ .*\ (in|on|at|of|by|to|for|from|with|as|the|called|named)$
    | ^(the\ )?((?!(the|that|which|who|whom|where)\ )\S+\ )+of\ \{\}\ (is|was|are|were)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NAME\?|(REF|VALUE|DIV/0|NULL|NUM|SPILL|ERROR)!)|Err:\d{3}")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*{mark}" for mark in "'\"")

Texts = tuple[str, ...]


def needed(filled: Collection[str], labelled: bool = True) -> list[str]:
    """The columns that a chain must fill, given those that it does fill, or that a header has."""
    hops = count_hops(filled)
    if "composed_prompt" in filled:  # The first hop may then go unasked, but no later one.
        # Where neither is there, a finished prompt is the likelier to have been meant.
        asked = [hop if hop in filled else f"{hop}_prompt" for hop in HOPS[1:hops]]
        asked.append("composed_prompt")
    elif "second_hop_prompt" in filled and not any(hop in filled for hop in HOPS):
        asked = ["second_hop_prompt", "composed_prompt"]
    else:
        asked = ["subject", *HOPS[:hops]]
    labels = [*BRIDGES[: hops - 1], "answer"] if labelled else []
    return [name for name in dict.fromkeys(REQUIRED + COLUMNS) if name in asked + labels]


def count_hops(filled: Collection[str]) -> int:
    """A chain is as long as the last hop or bridge that it has anything for."""
    for hops in (4, 3):
        if any(n in filled for n in (HOPS[hops - 1], PROMPTS[hops - 1], BRIDGES[hops - 2])):
            return hops
    return 2


def read_cells(cells: Mapping[str, Any], required: Collection[str]) -> dict[str, Texts]:
    """By column, each cell's texts. The error names every cell that cannot be used."""
    read, faults = {}, []
    for name, value in cells.items():
        try:
            read[name] = () if is_blank(value) else _cell(name, value)
            if name in required and not read[name]:
                raise ValueError("is empty")
        except ValueError as error:
            read[name] = ()
            if name not in NOTES:
                faults.append(f"{name} {error}")
    if faults:
        raise InputError("; ".join(faults))
    return read


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, tuple | list):
        return not value
    return value is None or (isinstance(value, float) and value != value)


def _cell(name: str, value: Any) -> Texts:
    """Names and wordings may be several, parted by "|" or in a list."""
    if name in PROMPTS or name in NOTES:  # Word for word, line breaks and all.
        texts: Texts = (_text(value).replace("\r\n", "\n").replace("\r", "\n").strip(),)
    else:
        tidy = [" ".join(unicodedata.normalize("NFC", t).split()) for t in _parts(name, value)]
        if ".0" in "".join(tidy):
            tidy = [form for text in tidy if text for form in _forms(text)]
        texts = tuple(dict.fromkeys(filter(None, tidy)))
    whole = "".join(texts)  # One search of it spares a million aliases one each.
    if ("#" in whole or "Err:" in whole) and (
        errors := [*filter(_SPREADSHEET_ERROR.fullmatch, texts)]
    ):
        raise ValueError(f"holds {errors[0]}, the error of a spreadsheet's formula")
    if not whole.isprintable() and _CONTROL.search(whole):
        raise ValueError("holds a control character")
    if name in ENTITIES and not all(map(normalize, texts)):
        raise ValueError("has no letter or digit, so no output could match it")
    return tuple(map(_wording, texts)) if name in HOPS else texts


def _parts(name: str, value: Any) -> list[str]:
    if name == "subject":
        return [_text(value)]
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return [part if type(part) is str else _text(part) for part in value]
    return _several(_text(value))


def _several(text: str) -> list[str]:
    """pandas saves a list as Python or NumPy prints it."""
    if not re.fullmatch(rf"\s*\[\s*(?:(?:{_QUOTED})[\s,]*)*\]\s*", text):
        return text.split("|")
    try:
        return [ast.literal_eval(q) if "\\" in q else q[1:-1] for q in re.findall(_QUOTED, text)]
    except SyntaxError:
        raise ValueError("is a printed list that cannot be read. Part its names by |") from None


def _forms(text: str) -> Texts:
    """pandas saves the year 1947 as 1947.0. But 2.0 may be a version, and so comes first."""
    if text[-1] != "0" or not (number := re.fullmatch(r"(-?\d+)\.0+", text)):
        return (text,)
    return (number[1], text) if len(number[1]) > 2 else (text, number[1])


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        # pandas reads an empty cell as NaN, and the year beside it as 1947.0.
        return "" if value != value else str(value).removesuffix(".0")
    raise ValueError("is not text")


@functools.lru_cache(maxsize=1_000)  # A large file repeats a few.
def _wording(text: str) -> str:
    # A closing mark would end up inside a prompt. The stop of "U.S." or "Inc." is part of a word.
    text = text.rstrip(":;,… ")
    if re.search(r"(\{\} ?|(?<!\S)[a-z]+)\.+$", text):
        text = text.rstrip(". ")
    if text.count("{}") != 1 or text == "{}":
        raise ValueError(f"needs words and exactly one {{}}, {NOUN_PHRASE}")
    if _NOT_A_NOUN.search(text):
        raise ValueError(f"must be a noun phrase, {NOUN_PHRASE}")
    return re.sub(r"^(The|An?) ", lambda article: article[0].lower(), text)  # It will be nested.
