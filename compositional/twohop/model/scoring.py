"""Ask a model for the probability of answers, and for its own greedy answer."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from compositional.twohop.data.matching import reply, without_article
from compositional.twohop.data.sentences import is_a_sentence, plain
from compositional.twohop.model.batching import in_forests
from compositional.twohop.model.forest import Changes, Forest
from compositional.twohop.model.pretrained import Model

MAX_NEW_TOKENS = 10
MAX_SENTENCE_TOKENS = 64  # A reply in sentences first restates the question.
UNEMBEDDED = 160  # Rows at a time: each is as long as the vocabulary.
_LAST_STOP = re.compile(r"(?:(?<=\w\w\w)|(?<=\d))\.$")  # Not that of "U.S." or "Jr."

Ids = Sequence[int]


@dataclass(eq=False)
class Query:
    """A prompt to run with some changes. `ask` fills in the last three fields."""

    prompt: Ids
    answers: Sequence[Ids] = ()
    changes: Changes = ()
    generate: bool = False
    expected: Sequence[str] = ()  # Names that the output may finish, however long or dotted.
    # For each answer, the log-probability of all its tokens, by teacher forcing.
    log_probabilities: list[float] = field(default_factory=list)
    # For each answer, the measure in Li et al.'s release: its tokens' mean probability at the
    # prompt's last position.
    release_measures: list[float] = field(default_factory=list)
    output: str = ""


def ask(model: Model, queries: Iterable[Query]) -> None:
    """Answer the queries. Neighbours that share a prefix share its cost."""

    def plant(forest: Forest, query: Query) -> None:
        for answer in query.answers or [()]:
            forest.add([*query.prompt, *answer[:-1]], query.changes)

    def harvest(forest: Forest, batch: list[Query]) -> None:
        _score(forest, batch)
        _generate(forest, [query for query in batch if query.generate])

    list(in_forests(model, queries, plant, harvest))


def continuation(model: Model, prompt: Ids, max_tokens: int, changes: Changes = ()) -> str:
    """The greedy text that follows, with nothing trimmed. Only an end token stops it early."""
    forest, ids = Forest(model), list(prompt)
    for _ in range(max_tokens):
        end = forest.add(ids, changes)[-1]
        forest.run()
        token = int(forest.logits([end]).argmax())
        if token in model.stop_tokens:
            break
        ids.append(token)
    # Decoded alone, the new tokens would lose their first space under SentencePiece.
    before, after = (model.tokenizer.decode(part) for part in (list(prompt), ids))
    return after[len(os.path.commonprefix([before, after])) :]  # noqa: RUF071


def _score(forest: Forest, batch: list[Query]) -> None:
    def steps(query: Query, answer: Ids) -> list[int]:
        return forest.add([*query.prompt, *answer[:-1]], query.changes)[-len(answer) :]

    paths = [[steps(query, answer) for answer in query.answers] for query in batch]
    wanted: dict[int, set[int]] = defaultdict(set)  # The tokens to read at each node.
    for query, own in zip(batch, paths, strict=True):
        for answer, nodes in zip(query.answers, own, strict=True):
            wanted[nodes[0]].update(answer)
            for node, token in zip(nodes, answer, strict=True):
                wanted[node].add(token)
    found: dict[tuple[int, int], float] = {}
    order = list(wanted)
    for start in range(0, len(order), UNEMBEDDED):
        some = order[start : start + UNEMBEDDED]
        cells = [(row, token) for row, node in enumerate(some) for token in wanted[node]]
        rows, tokens = map(list, zip(*cells, strict=True))
        values = forest.logits(some).log_softmax(-1)[rows, tokens].tolist()
        found |= {(some[r], t): value for (r, t), value in zip(cells, values, strict=True)}
    for query, own in zip(batch, paths, strict=True):
        pairs = list(zip(own, query.answers, strict=True))
        query.log_probabilities = [sum(map(found.__getitem__, zip(*p, strict=True))) for p in pairs]
        query.release_measures = [
            fmean(math.exp(found[nodes[0], token]) for token in answer) for nodes, answer in pairs
        ]


def _generate(forest: Forest, batch: list[Query]) -> None:
    model = forest.model
    going: dict[Query, list[int]] = {query: [] for query in batch}
    while going:
        ends = [
            forest.add([*query.prompt, *ids], query.changes)[-1] for query, ids in going.items()
        ]
        forest.run()
        for query, token in zip(list(going), forest.logits(ends).argmax(-1).tolist(), strict=True):
            going[query].append(token)
            text = model.tokenizer.decode(going[query], skip_special_tokens=True)
            query.output, over = _output(text, len(going[query]), query.expected)
            full = len(query.prompt) + len(going[query]) > model.config.max_position_embeddings
            if over or full or token in model.stop_tokens:
                del going[query]


def _output(text: str, tokens: int, expected: Sequence[str]) -> tuple[str, bool]:
    """All that the scoring reads of the text so far, and whether that is over.

    With no name expected, the output is itself to serve as one, and so is kept short.
    """
    text, ends = reply(text)
    bare, names = without_article(text), [without_article(name) for name in expected if name]
    # An expected name is never cut short, though it be long or hold a stop, as "Yahoo! Japan".
    spelt = [len(text) - len(bare) + len(name) for name in names if bare.startswith(name)]
    begun = bare.rstrip("\ufffd")  # So reads a character until its last byte has come.
    spelling = any(name.startswith(begun) and tokens <= len(name.encode()) for name in names)
    end = max([ends[-1] if names else ends[0], *spelt])
    in_sentences = names and is_a_sentence(plain(text[:end]))
    over = end < len(text) or tokens >= (MAX_SENTENCE_TOKENS if in_sentences else MAX_NEW_TOKENS)
    output = text[:end].strip()
    return output if end in spelt else _LAST_STOP.sub("", output), over and not spelling
