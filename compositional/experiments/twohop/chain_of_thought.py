"""Baselines that change no weight: ask at once, ask for the steps, or ask the two hops in turn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from compositional.data.chains.chain import Chain, Entity
from compositional.data.chains.matching import answer_in, key, naming
from compositional.experiments.twohop.accuracy import outputs
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.generation import greedy
from compositional.models.pretrained.prompts import Prompter

# Neither shares an entity with the built-in chains.
WORKED = (
    "Q: What is the capital of the country of Timbuktu?\n"
    "A: The country of Timbuktu is Mali. The capital of Mali is Bamako.",
    "Q: What is the home town of the author of Walden?\n"
    "A: The author of Walden is Henry Thoreau. The home town of Henry Thoreau is Concord.",
)
MOST_TOKENS = 48  # For the steps.

Asked = tuple[Chain, int]  # A chain, and which of its wordings.


class Reply(NamedTuple):
    output: str
    tokens_read: int  # Over all its prompts, demonstrations included.
    tokens_written: int


def replies(prompter: Prompter, asked: Sequence[Asked], method: str) -> pd.DataFrame:
    """A row for each chain: its `Reply`, and whether that is `correct`."""
    rows = pd.DataFrame(PROMPTINGS[method].ask(prompter, asked), columns=Reply._fields)
    pairs = zip(rows["output"], asked, strict=True)
    return rows.assign(correct=[bool(naming(o, chain.answer.names)) for o, (chain, _) in pairs])


def at_once(prompter: Prompter, asked: Sequence[Asked]) -> list[Reply]:
    return _answered(prompter, [prompter.composed(*each) for each in asked])


def step_by_step(prompter: Prompter, asked: Sequence[Asked]) -> list[Reply]:
    """After two worked examples. The answer is what its last step ends with.

    The reply is begun for it with the first hop, which a small model would otherwise skip.
    """
    writer = Prompter(prompter.model, "question", WORKED)

    def begun(chain: Chain, wording: int) -> tuple[int, ...]:
        question = writer.composed(chain, wording)
        if not chain.steps[0].can_be_asked:
            return question.ids
        first_hop = Prompter(writer.model).first_hop(chain, wording).text
        return question.ids + writer.answer(question, first_hop)

    prompts = [begun(*each) for each in asked]
    found = []
    for prompt, said in zip(prompts, greedy(writer.model, prompts, MOST_TOKENS), strict=True):
        steps = writer.model.tokenizer.decode(said, skip_special_tokens=True)
        found.append(Reply(steps.rpartition(" is ")[2].strip(), len(prompt), len(said)))
    return found


def in_turn(prompter: Prompter, asked: Sequence[Asked]) -> list[Reply]:
    """The second hop names whatever the model said to the first.

    Someone must split the question for it. One that cannot be split is asked at once.
    """
    split = [(c, w) for c, w in asked if c.steps[0].can_be_asked and c.second_hop.wordings]
    said = _answered(prompter, [prompter.first_hop(*each) for each in split])
    by_chain = dict(zip(split, said, strict=True))
    firsts = [by_chain.get(each, Reply("", 0, 0)) for each in asked]

    def second_hop(chain: Chain, wording: int, first: Reply) -> Prompt:
        if not key(bridge := answer_in(first.output)):
            return prompter.composed(chain, wording)
        return prompter.guide(replace(chain, bridge=Entity(bridge), second_hop_prompt=""), wording)

    prompts = [second_hop(*each, first) for each, first in zip(asked, firsts, strict=True)]
    return [
        Reply(b.output, a.tokens_read + b.tokens_read, a.tokens_written + b.tokens_written)
        for a, b in zip(firsts, _answered(prompter, prompts), strict=True)
    ]


def _answered(prompter: Prompter, prompts: Sequence[Prompt]) -> list[Reply]:
    encode = prompter.model.tokenizer.encode
    return [
        Reply(output, len(prompt.ids), len(encode(f" {output}", add_special_tokens=False)))
        for prompt, output in zip(prompts, outputs(prompter, prompts), strict=True)
    ]


class Prompting(NamedTuple):
    label: str
    ask: Callable[[Prompter, Sequence[Asked]], list[Reply]]


PROMPTINGS = {
    "at_once": Prompting("asking at once", at_once),
    "step_by_step": Prompting("step by step", step_by_step),
    "in_turn": Prompting("the two hops in turn", in_turn),
}
