"""Print the table by which the built-in families of chains were chosen: `families.py MODEL`.

A family is a pair of relations. Only chains on validation bridges are asked, so that a choice of
families leaves the other bridges fit to report on. `--chains` takes a file of candidates.

The antonyms and the cities were chosen from several dozen candidates, with SmolLM2-360M. A first
relation was kept if the model knew half of each of its families and composed a quarter of one, with
more composed successes than shortcuts. The landmarks and the Spanish words are there as contrasts.
"""

from collections.abc import Sequence

import pandas as pd
import typer

from compositional import Chain, Study
from compositional.data.chains.demonstrations import candidates
from compositional.data.chains.sources import chains_from
from compositional.experiments.twohop.cases import is_validation


def by_family(model: str, chains: Sequence[Chain]) -> pd.DataFrame:
    """How many of each family's validation chains there are, and how many have each outcome."""
    validation = [chain for chain in chains if is_validation(chain)]
    # The demonstrations come from all the rows, as they do when every chain is asked.
    [rows] = candidates("rows", chains)
    hops = Study(model, validation, scale="standard", demonstrations=rows).hops()
    marks = {
        "chains": True,
        "known": hops["outcome"] != "a hop unknown",
        "composed": hops["success_type"] == "composed",
        "shortcut": hops["success_type"] == "shortcut",
        "failure": hops["outcome"] == "failure",
    }
    return pd.DataFrame(marks).groupby(hops["relations"]).sum()


def main(model: str, chains: str | None = None) -> None:
    print(by_family(model, chains_from(chains)).to_string())


if __name__ == "__main__":
    typer.run(main)
