"""A model's outputs beside their target, with each departure marked and the Japanese glossed."""

from difflib import SequenceMatcher

from compositional.data.grammar.lexicon import NOUNS, PREPOSITIONS, VERBS
from compositional.display.rich import HTML
from compositional.display.tables import template

MAX_TOKENS = 80  # Of an output that is shown.

_PARTICLES = {"が": "SUBJ", "を": "OBJ", "に": "to", "によって": "by", "の": "’s"}
_PARTICLES |= {"と": "that", "こと": "that"} | {ja: en for en, ja in PREPOSITIONS.items()}
_OUTPUTS = template("""<div class="scroll">{% if examples %}
<p><small>A <mark>marked</mark> token is wrong. One that is <del>struck out</del> is missing.
A verb’s ending has no gloss.</small></p>{% endif %}
{% for source, lines in examples %}
<table><caption>{{ source }}</caption><tbody>{% for name, tokens in lines %}
<tr><th style="width: 7em">{{ name }}</th><td>{% for token, gloss, tag in tokens %}
<{{ tag }}>{% if gloss %}<ruby>{{ token }}<rt>{{ gloss }}</rt></ruby>
{%- else %}{{ token }}{% endif %}
</{{ tag }}> {% endfor %}</td></tr>
{% endfor %}</tbody></table>{% else %}<p>There is no wrong output to show.</p>{% endfor %}</div>""")


def compared(examples: list[tuple[str, str, dict[str, str]]]) -> HTML:
    """Each example is a source, its target, and outputs by name."""
    rows = []
    for source, target, outputs in examples:
        english, lines = glosses(source), []
        for name, output in {"target": target, **outputs}.items():
            tokens = marked(target.split(), output.split())
            lines.append((name, [(token, english.get(token), tag) for token, tag in tokens]))
        rows.append((source, lines))
    return HTML(_OUTPUTS.render(examples=rows))


def marked(target: list[str], output: list[str]) -> list[tuple[str, str]]:
    """Tokens with their HTML tags: "mark" if wrong, "del" if left out, and otherwise "span"."""
    tokens = []
    for kind, a, b, c, d in SequenceMatcher(None, target, output, False).get_opcodes():
        tokens += [(token, "span" if kind == "equal" else "mark") for token in output[c:d]]
        # A wrong token stands in for one of the target's. Those that are over were left out.
        tokens += [(token, "del") for token in target[a + d - c : b]]
    return tokens[:MAX_TOKENS] + [("…", "span")] * (len(tokens) > MAX_TOKENS)


def glosses(source: str) -> dict[str, str]:
    """By Japanese token, its English. Where two words share one, the source's own wins."""
    words = set(source.split())
    entries = [(noun.english in words, noun.japanese, noun.english) for noun in NOUNS]
    for verb in VERBS:
        used = bool(words & {verb.english, verb.past, verb.participle})
        entries.append((used, verb.japanese.split()[-2], verb.english))
    return {japanese: english for _, japanese, english in sorted(entries)} | _PARTICLES
