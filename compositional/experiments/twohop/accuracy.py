"""Which hops a model knows, and whether it can compose them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from compositional.data.chains.cells import BRIDGES, HOPS
from compositional.data.chains.chain import NO_ENTITY, Chain, Entity
from compositional.data.chains.matching import key, naming
from compositional.experiments.twohop.caching import in_parts
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask


def answering(prompter: Prompter, prompts: Sequence[Prompt]) -> pd.DataFrame:
    queries = [Query(p.ids, generate=True, expected=p.expected) for p in prompts]
    ask(prompter.model, queries)
    return pd.DataFrame({"output": [query.output for query in queries]})


def outputs(prompter: Prompter, prompts: Sequence[Prompt]) -> list[str]:
    """The model's greedy answer to each prompt."""
    distinct = sorted(set(prompts), key=lambda prompt: (prompt.ids, prompt.expected))
    said = in_parts(250, answering, prompter, distinct)["output"]
    found = dict(zip(distinct, said, strict=True))
    return [found[prompt] for prompt in prompts]


def hops(prompter: Prompter, chains: Sequence[Chain]) -> pd.DataFrame:
    """A row for each chain, with each hop's prompt and the composed one, and their outputs.

    A hop that cannot be asked is neither right nor wrong, and `outcome` rests on the others.
    `bridge_id` numbers the last bridges, so that a table can be resampled without its text.
    """
    longest = max(chain.hops for chain in chains)
    table = pd.DataFrame(_described(chain, longest) for chain in chains)
    last_bridges = pd.Series([key(chain.bridges[-1].name) for chain in chains])
    table.insert(1, "bridge_id", last_bridges.factorize()[0])

    def asked(name: str, write: Callable[[Chain], Prompt | None], which: Sequence[bool]) -> None:
        prompts = {at: p for at, c in enumerate(chains) if which[at] and (p := write(c))}
        said = outputs(prompter, list(prompts.values()))
        right = [bool(naming(o, p.expected)) for o, p in zip(said, prompts.values(), strict=True)]
        for part, texts in {"prompt": [p.text for p in prompts.values()], "output": said}.items():
            column = pd.Series(texts, list(prompts), dtype=str)
            table[f"{name}_{part}"] = column.reindex(table.index, fill_value="")
        marks = pd.Series(right, list(prompts), dtype="boolean").reindex(table.index)
        table[f"{name}_correct"] = marks if marks.hasnans else marks.astype(bool)

    for number, name in enumerate(HOPS[:longest]):
        which = [number < chain.hops and chain.steps[number].can_be_asked for chain in chains]
        asked(name, functools.partial(prompter.hop, number=number), which)
    asked("composed", prompter.composed, [True] * len(chains))
    marks = table[[f"{name}_correct" for name in HOPS[:longest]]].fillna(True).astype(bool)
    outcomes = ["a hop unknown", "success"]
    table["outcome"] = np.select(
        [~marks.all(axis=1), table["composed_correct"]], outcomes, "failure"
    )

    failed = list(table["outcome"] == "failure")
    asked("short_cut", prompter.short_cut, failed)
    for number, name in enumerate(BRIDGES[1 : longest - 1], 2):
        asked(name, functools.partial(prompter.partly_composed, hops=number), failed)
    return table.drop(columns="short_cut_correct")


def _described(chain: Chain, longest: int) -> dict[str, object]:
    entities: dict[str, Entity] = dict.fromkeys(BRIDGES[: longest - 1], NO_ENTITY)
    entities |= dict(zip(BRIDGES, chain.bridges, strict=False), answer=chain.answer)
    return {
        "chain": chain.id,
        "relations": chain.kind,
        "subject": chain.subject,
        **{name: entity.name for name, entity in entities.items()},
        "hops": chain.hops,
        **{f"{name}_aliases": "|".join(entity.aliases) for name, entity in entities.items()},
    }
