"""Ask each known chain in several ways, to tell the model's failures from the prompt's."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from compositional.data.chains import places
from compositional.data.chains.chain import Chain
from compositional.data.chains.matching import answer_in, key, naming
from compositional.experiments.twohop.accuracy import outputs
from compositional.experiments.twohop.cases import Case
from compositional.models.pretrained.prompts import Prompter

# Two more sets of demonstrations. Like the first, each shows two single hops and a composed prompt,
# and shares no entity with the built-in chains.
SETS = (
    (
        Chain("Herzog", "the author of {}", "Saul Bellow", "the first name of {}", "Saul"),
        Chain("Gorkha", "the country of {}", "Nepal", "the capital of {}", "Kathmandu"),
        Chain("Hobart", "the island of {}", "Tasmania", "the highest peak of {}", "Mount Ossa"),
    ),
    (
        Chain("Tetris", "the designer of {}", "Alexey Pajitnov", "the first name of {}", "Alexey"),
        Chain("Io", "the planet of {}", "Jupiter", "the largest moon of {}", "Ganymede"),
        Chain("Titan", "the planet of {}", "Saturn", "the main gas of {}", "hydrogen"),
    ),
)
# The set of demonstrations, and the wording. The first is how every other analysis asks.
ASKINGS = ((0, 0), (1, 0), (2, 0), (1, 1), (2, 2))
NOBODY = "X"  # A subject that says nothing, which draws out the stock guess.
COLUMNS = ["chain", "bridge_id", "relations", "demonstrations", "wording", "output", "correct"]
SIGNS = ["copied", "stock_guess", "short_cut_correct"]


def askings(prompter: Prompter, cases: Sequence[Case], usual: pd.Series) -> pd.DataFrame:
    """A row for each case and way of asking. `usual` has the first way's outputs, by chain.

    An output is `copied` if its answer stands in the demonstrations, and is the `stock_guess` if
    the model says the same of no subject at all.
    """
    chains, rows = [case.chain for case in cases], []
    blanks = {chain: blank for chain in chains if (blank := _without_subject(chain))}
    for number, wording in ASKINGS:
        asker = _showing(prompter, SETS[number - 1]) if number else prompter
        prompts = [asker.composed(chain, wording) for chain in chains]
        said = outputs(asker, prompts) if number else [usual[chain.id] for chain in chains]
        # With no name expected, the chains of one pair of relations share one prompt.
        empty = [replace(asker.composed(b, wording), expected=("?",)) for b in blanks.values()]
        stock = dict(zip(blanks, outputs(asker, empty), strict=True))
        for case, output in zip(cases, said, strict=True):
            chain, answer = case.chain, answer_in(output)
            correct = bool(naming(output, chain.answer.names))
            copied = bool(key(answer) and places.find("\n".join(asker.shown), [answer]))
            guessed = bool(key(answer)) and key(answer) == key(answer_in(stock.get(chain, "")))
            about = (chain.id, case.bridge_id, chain.kind, number, wording)
            rows.append((*about, output, correct, copied, guessed))
    table = pd.DataFrame(rows, columns=COLUMNS + SIGNS[:2])
    return table.assign(short_cut_correct=table["chain"].map(_short_cuts(prompter, cases)))


def share_right(table: pd.DataFrame) -> pd.Series:
    """By chain, the share of the askings that it gets right."""
    return table["correct"].astype(float).groupby(table["chain"]).mean()


def _short_cuts(prompter: Prompter, cases: Sequence[Case]) -> dict[int, float]:
    """For each success, 1 if it is also right with the first hop left out, and so needs none."""
    successes = [case.chain for case in cases if case.outcome == "success"]
    prompts = {chain.id: prompt for chain in successes if (prompt := prompter.short_cut(chain))}
    said = zip(prompts.items(), outputs(prompter, list(prompts.values())), strict=True)
    return {id: float(bool(naming(output, prompt.expected))) for (id, prompt), output in said}


def _showing(prompter: Prompter, examples: Sequence[Chain]) -> Prompter:
    *single, composed = examples
    lines = [f"{prompter.first_hop(chain).text} {chain.bridge.name}." for chain in single]
    lines.append(f"{prompter.composed(composed).text} {composed.answer.name}.")
    return replace(prompter, demonstrations=tuple(lines))


def _without_subject(chain: Chain) -> Chain | None:
    text = chain.composed_prompt
    if not text:
        return replace(chain, subject=NOBODY)
    if not (span := places.find(text, [chain.subject])):
        return None
    blank = text[: span[0]] + NOBODY + text[span[1] :]
    return replace(chain, subject=NOBODY, composed_prompt=blank, description="")
