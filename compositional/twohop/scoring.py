"""Ask a model for the probability of answers, and for its own greedy answer."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from compositional.twohop.forest import Changes, Forest
from compositional.twohop.model import Model

MAX_NEW_TOKENS = 10
# An answer ends at a line break, or at a full stop that does not follow an initial or "St".
_END = re.compile(r"\n|(?<=\w\w\w)\.")

Ids = Sequence[int]


@dataclass(eq=False)
class Query:
    """A prompt to run with some changes. `ask` fills in the last three fields."""

    prompt: Ids
    answers: Sequence[Ids] = ()
    changes: Changes = ()
    generate: bool = False
    # For each answer, the log-probability of all its tokens, by teacher forcing.
    log_probabilities: list[float] = field(default_factory=list)
    # For each answer, the measure in Li et al.'s release: its tokens' mean probability at the
    # prompt's last position.
    release_measures: list[float] = field(default_factory=list)
    output: str = ""


def ask(model: Model, queries: Iterable[Query]) -> None:
    """Answer the queries. Neighbours that share a prefix share its cost."""
    for forest, batch in _batches(model, queries):
        forest.run()
        _score(forest, batch)
        _generate(forest, [query for query in batch if query.generate])


def _batches(model: Model, queries: Iterable[Query]) -> Iterator[tuple[Forest, list[Query]]]:
    forest = Forest(model)
    batch: list[Query] = []
    for query in queries:
        if forest.full:
            yield forest, batch
            forest, batch = Forest(model), []
        for answer in query.answers or [()]:
            forest.add([*query.prompt, *answer[:-1]], query.changes)
        batch.append(query)
    yield forest, batch


def _score(forest: Forest, batch: list[Query]) -> None:
    wanted = [
        (query, answer, forest.add([*query.prompt, *answer[:-1]], query.changes)[-len(answer) :])
        for query in batch
        for answer in query.answers
    ]
    if not wanted:
        return
    rows = {node: row for row, node in enumerate({n for *_, nodes in wanted for n in nodes})}
    table = forest.logits(list(rows)).log_softmax(-1)
    for query, answer, nodes in wanted:
        steps = table[[rows[node] for node in nodes], list(answer)]
        query.log_probabilities.append(float(steps.sum()))
        query.release_measures.append(float(table[rows[nodes[0]], list(answer)].exp().mean()))


def _generate(forest: Forest, batch: list[Query]) -> None:
    model = forest.model
    going: dict[Query, list[int]] = {query: [] for query in batch}
    for _ in range(MAX_NEW_TOKENS):
        if not going:
            break
        ends = [
            forest.add([*query.prompt, *ids], query.changes)[-1] for query, ids in going.items()
        ]
        forest.run()
        for query, token in zip(list(going), forest.logits(ends).argmax(-1).tolist(), strict=True):
            going[query].append(token)
            text = model.tokenizer.decode(going[query], skip_special_tokens=True)
            query.output = _END.split(text)[0].strip()
            if token in model.stop_tokens or _END.search(text):
                del going[query]
