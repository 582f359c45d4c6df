"""Which hops a model knows, and whether it can compose them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from compositional.twohop.data.chains import Chain
from compositional.twohop.data.matching import key, naming
from compositional.twohop.experiments.caching import in_parts
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.prompts import Prompter
from compositional.twohop.model.scoring import Query, ask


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
    """A row for each chain, with its three prompts, their outputs, and whether each is right.

    `bridge_id` numbers the bridges, so that a table can be resampled by bridge without its text.
    """
    table = pd.DataFrame(
        {
            "chain": chain.id,
            "relations": f"{chain.first_hop.name} → {chain.second_hop.name}",
            "subject": chain.subject,
            "bridge": chain.bridge.name,
            "answer": chain.answer.name,
        }
        for chain in chains
    )
    table.insert(1, "bridge_id", table["bridge"].map(key).factorize()[0])
    writers = (prompter.first_hop, prompter.guide, prompter.composed)
    for name, write in zip(("first_hop", "second_hop", "composed"), writers, strict=True):
        prompts = [write(chain) for chain in chains]
        said = outputs(prompter, prompts)
        table[f"{name}_prompt"], table[f"{name}_output"] = [p.text for p in prompts], said
        table[f"{name}_correct"] = [
            bool(naming(output, p.expected)) for output, p in zip(said, prompts, strict=True)
        ]
    unknown = ~(table["first_hop_correct"] & table["second_hop_correct"])
    outcomes = ["a hop unknown", "success"]
    table["outcome"] = np.select([unknown, table["composed_correct"]], outcomes, "failure")
    failed = table.index[table["outcome"] == "failure"]
    said = outputs(prompter, [prompter.short_cut(chains[at]) for at in failed])
    table["short_cut_output"] = pd.Series(said, failed, dtype=str).reindex(
        table.index, fill_value=""
    )
    return table
