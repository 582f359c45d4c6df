"""Which hops a model knows, and whether it can compose them."""

from collections.abc import Sequence

import pandas as pd

from compositional.progress import progress
from compositional.twohop.chains import Chain
from compositional.twohop.matching import naming
from compositional.twohop.prompts import Prompt, Prompter
from compositional.twohop.scoring import Query, ask


def outputs(prompter: Prompter, prompts: Sequence[Prompt], label: str) -> list[str]:
    """The model's greedy answer to each prompt."""
    queries = {ids: Query(ids, generate=True) for ids in sorted({p.ids for p in prompts})}
    ask(prompter.model, progress(list(queries.values()), label))
    return [queries[prompt.ids].output for prompt in prompts]


def hops(prompter: Prompter, chains: Sequence[Chain]) -> pd.DataFrame:
    """A row for each chain. The composed prompt is asked only where both hops are known.

    `bridge_id` numbers the bridges, so that a table can be resampled by bridge without its text.
    """
    first = outputs(prompter, [prompter.first_hop(chain) for chain in chains], "first hops")
    second = outputs(prompter, [prompter.guide(chain) for chain in chains], "second hops")
    rows = {
        chain: {
            "chain": chain.id,
            "relations": f"{chain.first.name} → {chain.second.name}",
            "subject": chain.subject,
            "bridge": chain.bridge.name,
            "answer": chain.answer.name,
            "prompt": prompter.composed(chain).text,
            "first_hop_output": one,
            "second_hop_output": two,
            "composed_output": "",
            "short_cut_output": "",
            "first_hop_correct": bool(naming(one, chain.bridge.names)),
            "second_hop_correct": bool(naming(two, chain.answer.names)),
            "outcome": "a hop unknown",
        }
        for chain, one, two in zip(chains, first, second, strict=True)
    }
    known = [c for c, row in rows.items() if row["first_hop_correct"] and row["second_hop_correct"]]
    composed = outputs(prompter, [prompter.composed(chain) for chain in known], "composed prompts")
    for chain, output in zip(known, composed, strict=True):
        outcome = "success" if naming(output, chain.answer.names) else "failure"
        rows[chain] |= {"composed_output": output, "outcome": outcome}
    failed = [chain for chain in known if rows[chain]["outcome"] == "failure"]
    short_cuts = outputs(prompter, [prompter.short_cut(chain) for chain in failed], "short-cuts")
    for chain, output in zip(failed, short_cuts, strict=True):
        rows[chain]["short_cut_output"] = output
    table = pd.DataFrame(rows.values())
    table.insert(1, "bridge_id", table["bridge"].factorize()[0])
    return table
