"""A model's outputs beside their target, with each departure marked and the Japanese glossed."""

from difflib import SequenceMatcher

from compositional.data.grammar.constructions import OF_PP_IOBJ, construction
from compositional.data.grammar.lexicon import NOUNS, PREPOSITIONS, VERBS
from compositional.data.pairs import Pair
from compositional.display.rich import HTML
from compositional.display.tables import template

MAX_TOKENS = 80  # Of an output that is shown.
SHORT = 13  # Tokens. A sentence with one PP has no more.

_PARTICLES = {"が": "SUBJ", "を": "OBJ", "に": "to", "によって": "by", "の": "’s"}
_PARTICLES |= {"と": "that", "こと": "that"}
_PARTICLES |= {japanese: english for english, japanese in PREPOSITIONS.items()}
_OUTPUTS = template("""<div class="scroll">{% if examples %}
<p><small>A <mark>marked</mark> token is wrong. One that is <del>struck out</del> is missing.
A verb’s ending has no gloss.</small></p>{% endif %}
{% for example in examples %}
<table><caption>{{ example.source }}</caption><tbody>{% for name, tokens in example.lines.items() %}
<tr><th style="width: 7em">{{ name }}</th><td>{% for token, tag in tokens %}
{% set gloss = example.glosses.get(token) %}
<{{ tag }}>{% if gloss %}<ruby>{{ token }}<rt>{{ gloss }}</rt></ruby>
{%- else %}{{ token }}{% endif %}
</{{ tag }}> {% endfor %}</td></tr>
{% endfor %}</tbody></table>{% else %}<p>There is no wrong output to show.</p>{% endfor %}</div>""")


def first_of_each_construction(pairs: list[Pair]) -> list[Pair]:
    """Among the short sentences of pp-iobj."""
    first: dict[str, Pair] = {}
    for source, target in pairs:
        if len(source.split()) <= SHORT:
            first.setdefault(construction(source, "pp-iobj"), (source, target))
    return [first[name] for name in OF_PP_IOBJ if name in first]


def compared(examples: list[tuple[str, str, dict[str, str]]]) -> HTML:
    """Each example is a source, its target, and outputs by name."""
    shown = []
    for source, target, outputs in examples:
        lines = {"target": target, **outputs}
        tokens = {name: marked(target.split(), line.split()) for name, line in lines.items()}
        shown.append({"source": source, "glosses": glosses(source), "lines": tokens})
    return HTML(_OUTPUTS.render(examples=shown))


def marked(target: list[str], output: list[str]) -> list[tuple[str, str]]:
    """Tokens with their HTML tags: "mark" if wrong, "del" if missing, and otherwise "span"."""
    tokens = []
    edits = SequenceMatcher(a=target, b=output, autojunk=False).get_opcodes()
    for edit, target_start, target_end, output_start, output_end in edits:
        wanted = target[target_start:target_end]
        written = output[output_start:output_end]
        tag = "span" if edit == "equal" else "mark"
        tokens += [(token, tag) for token in written]
        # Each wrong token stands in for one of the target's. The rest of those are missing.
        tokens += [(token, "del") for token in wanted[len(written) :]]
    if len(tokens) > MAX_TOKENS:
        return [*tokens[:MAX_TOKENS], ("…", "span")]
    return tokens


def glosses(source: str) -> dict[str, str]:
    """By Japanese token, its English. Where two words share one, the source's own wins."""
    words = set(source.split())
    entries = [(noun.english in words, noun.japanese, noun.english) for noun in NOUNS]
    for verb in VERBS:
        in_source = bool(words & {verb.english, verb.past, verb.participle})
        stem = verb.japanese.split()[-2]
        entries.append((in_source, stem, verb.english))
    # Sorting puts the source's words last, so that they overwrite the others.
    return {japanese: english for _, japanese, english in sorted(entries)} | _PARTICLES
