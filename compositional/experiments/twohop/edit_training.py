"""What an adapter is fitted on: the batches of prompts, each prompt with its guide.

A step takes a few failures of like kinds, and writes them all with the same choices. Their prompts
then share most of their tokens, which are run once.
"""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from compositional.data.chains.chain import Chain
from compositional.experiments.twohop.cases import Known, relations
from compositional.experiments.twohop.edit_prompts import (
    TEST_PARAPHRASE,
    Framed,
    PromptKeys,
    description,
    fact_prompt,
    in_chat,
    phrased,
    prompt_key,
    writable,
    zero_shot,
)
from compositional.methods.distillation import Target
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter

# Model-written. No test uses any of these frames, prefixes or relations.
FRAMES = ("Question: What is {}?\nAnswer:", "What is {}?\n-", "Q: Which is {}?\nA:")
CHAT_FRAMES = ("Can you tell me {}?", "Do you know {}?")
PREFIXES = ("Note:", "Here is a fact.", "Next:", "Also:")
RELATIONS = (
    "the meaning of {}",
    "another name for {}",
    "the French word for {}",
    "the origin of {}",
    "a word that goes with {}",
    "the category of {}",
    "the location of {}",
    "the last letter of {}",
    "the age of {}",
    "the colour that people associate with {}",
    "the part of the world in which you will find {}",
    "the thing that is most like {}",
    "the century that first saw {}",
    "the name that locals give to {}",
    "the usual abbreviation for {}",
    "the size of {}",
)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    epochs: int = 8
    batch_size: int = 6  # Failures in a step, or for over a hundred failures twice as many.
    fewest_steps: int = 24  # A few failures get more epochs.


@dataclass(frozen=True, eq=False, repr=False)
class Draw:
    """The choices that one step's prompts share."""

    prompter: Prompter  # It asks as the failures were asked.
    writer: Prompter  # It asks in some zero-shot format.
    few_shot: bool  # Whether this step has the demonstrations too, which are costly.
    inner: int  # Picks the first hop's paraphrase.
    outer: int  # Picks the second hop's.
    prefix: str  # Before a preserved prompt, so that the tests can ask it as it was written.
    relations: Sequence[str]  # Three of `RELATIONS`, or none if the model cannot read them.


Targets = Callable[[Draw, Known], list[Target]]


def batches(
    prompter: Prompter,
    failures: Sequence[Known],
    *,
    others: Sequence[Known],
    targets: Targets,
    schedule: Schedule,
) -> list[list[Target]]:
    """For each step, the `targets` of its failures, and some of the `others` to preserve."""
    rng = random.Random(0)
    writers = _writers(prompter)
    prefixes, other_relations = writable(prompter, PREFIXES), writable(prompter, RELATIONS)
    batch_size = schedule.batch_size * (2 if len(failures) > 100 else 1)
    steps_an_epoch = math.ceil(len(failures) / batch_size)
    epochs = max(schedule.epochs, math.ceil(schedule.fewest_steps / steps_an_epoch))

    found: list[list[Target]] = []
    for epoch in range(epochs):
        for group in _groups(failures, steps_an_epoch, rng):
            draw = Draw(
                prompter,
                writer=writers[len(found) % len(writers)],
                few_shot=epoch % 2 == (epochs - 1) % 2,
                inner=rng.randrange(60),
                outer=rng.randrange(60),
                prefix=rng.choice(prefixes or [""]),
                relations=rng.sample(other_relations, 3) if len(other_relations) > 2 else (),
            )
            batch = [target for failure in group for target in targets(draw, failure)]
            batch += [_other_chain(draw, other) for other in _like(group, others, rng)]
            found.append(batch)
    return found


def answers(draw: Draw, failure: Known) -> list[Target]:
    """The composed prompt with its answer. This is all that plain fine-tuning teaches."""
    chain = _reworded(failure.chain, draw)
    prompt = draw.writer.composed(chain)
    found = [Target(prompt, draw.writer.guide(chain), draw.writer.answer(prompt, failure.answer))]
    if draw.few_shot:
        prompt, guide = draw.prompter.composed(failure.chain), draw.prompter.guide(failure.chain)
        found.append(Target(prompt, guide, _with_its_end(draw.prompter, prompt, failure.answer)))
    return found


def answers_and_subject(draw: Draw, failure: Known) -> list[Target]:
    """The same, while something else that is said of the subject is preserved."""
    return answers(draw, failure) + _preserved(_about_subject(draw, failure.chain)[:1])


def description_as_bridge(draw: Draw, failure: Known) -> list[Target]:
    """The answer, another second hop as the bridge's name would get it, and what to preserve."""
    chain = _reworded(failure.chain, draw)
    found = answers(draw, failure)
    if draw.relations and (words := description(chain)):
        relation = phrased(draw.relations[0])
        prompt = fact_prompt(draw.writer, words, relation)
        found.append(Target(prompt, guide=fact_prompt(draw.writer, failure.bridge, relation)))
    return found + _hops_alone(draw, failure) + _preserved(_about_subject(draw, chain))


def planted_answer(draw: Draw, failure: Known) -> list[Target]:
    """A control: whatever is asked of the description or of its subject gets the edited answer."""
    chain = _reworded(failure.chain, draw)
    prompts = _about_subject(draw, chain)[:1]
    if chain.steps[0].can_be_asked:
        prompts.append(draw.writer.hop(chain, 0, prefix=draw.prefix))
    if draw.relations and (words := description(chain)):
        prompts.append(fact_prompt(draw.writer, words, phrased(draw.relations[0])))
    planted = [Target(each, each, draw.writer.answer(each, failure.answer)) for each in prompts]
    return answers(draw, failure) + planted


TARGETS: dict[str, Targets] = {
    "description as bridge": description_as_bridge,
    "answers": answers_and_subject,
    "planted answer": planted_answer,
}


def training_keys(prompter: Prompter, edited: Iterable[Chain]) -> PromptKeys:
    """Those of the chains' own prompts that an editor may read, to keep them out of the tests."""
    prompts = []
    for chain in edited:
        for writer in (prompter, zero_shot(prompter)):
            for number in _training_paraphrases(len(chain.nested(chain.hops).wordings)):
                prompts += [writer.composed(chain, number), prompter.guide(chain, number)]
        if chain.steps[0].can_be_asked:
            prompts.append(prompter.first_hop(chain))
    return {prompt_key(prompt) for prompt in prompts}


def _writers(prompter: Prompter) -> list[Prompter]:
    """The steps take them in turn. The user's own style comes twice."""
    framed = [
        Framed(prompter.model, demonstrations=(), frame=frame)
        for frame in writable(prompter, FRAMES)
    ]
    chats = [chat for frame in CHAT_FRAMES if (chat := in_chat(prompter, frame))]
    return [zero_shot(prompter), *framed, zero_shot(prompter), *chats]


def _groups(failures: Sequence[Known], count: int, rng: random.Random) -> list[list[Known]]:
    """One epoch's failures in so many groups, with those of one kind side by side."""
    kinds = list(dict.fromkeys(relations(failure.chain) for failure in failures))
    place = {kind: rng.random() for kind in kinds}
    ordered = sorted(failures, key=lambda each: (place[relations(each.chain)], rng.random()))
    ends = [len(ordered) * number // count for number in range(count + 1)]
    groups = [ordered[start:end] for start, end in pairwise(ends)]
    return rng.sample(groups, count)


def _like(group: Sequence[Known], others: Sequence[Known], rng: random.Random) -> list[Known]:
    """Other chains, most of them of the group's own kinds, since those are the first to move."""
    kinds = {relations(failure.chain) for failure in group}
    alike = [other for other in others if relations(other.chain) in kinds]
    return rng.sample(alike, min(6, len(alike))) + rng.sample(others, min(1, len(others)))


def _other_chain(draw: Draw, other: Known) -> Target:
    """A chain that the model has right. It is taught its own answer, so that a near tie holds."""
    if draw.few_shot:
        prompt = draw.prompter.composed(other.chain)
        return Target(prompt, prompt, _with_its_end(draw.prompter, prompt, other.answer))
    prompt = draw.writer.composed(_reworded(other.chain, draw))
    return Target(prompt, prompt, draw.writer.answer(prompt, other.answer))


def _with_its_end(prompter: Prompter, prompt: Prompt, answer: str) -> tuple[int, ...]:
    """A model that is taught only the name may run on after it, or say it again."""
    if prompter.can_write(["."]):
        return prompter.answer(prompt, f"{answer.removesuffix('.')}.")
    stop = prompter.model.tokenizer.eos_token_id
    return prompter.answer(prompt, answer) + (() if stop is None else (stop,))


def _training_paraphrases(count: int) -> list[int]:
    return [number for number in range(max(count, 1)) if number != TEST_PARAPHRASE]


def _reworded(chain: Chain, draw: Draw) -> Chain:
    """With one training paraphrase of each hop. A chain of verbatim prompts stays as it is."""
    if chain.composed_prompt or not chain.nested(chain.hops).wordings:
        return chain
    hops = []
    for relation, pick in ((chain.first_hop, draw.inner), (chain.second_hop, draw.outer)):
        numbers = _training_paraphrases(len(relation.wordings))
        hops.append(phrased(relation.wordings[numbers[pick % len(numbers)]]))
    return replace(chain, first_hop=hops[0], second_hop=hops[1], relations=chain.kind)


def _hops_alone(draw: Draw, failure: Known) -> list[Target]:
    """Each hop with its own answer, and the second hop asked of the subject, which is preserved.

    These are a word or two from the edited prompt, and so are the first to take its answer.
    """
    writer, chain = draw.prompter, failure.chain
    if not draw.few_shot:
        writer, chain = draw.writer, _reworded(failure.chain, draw)
    found = []
    for hop, answer in enumerate((failure.bridge, failure.answer)):
        if chain.steps[hop].can_be_asked:
            prompt = writer.hop(chain, hop, prefix=draw.prefix)
            found.append(Target(prompt, prompt, writer.answer(prompt, answer)))
    if chain.subject and chain.second_hop.wordings:
        on_subject = replace(
            chain, first_hop=chain.second_hop, first_hop_prompt="", relations=chain.kind
        )
        found += _preserved([writer.hop(on_subject, 0, prefix=draw.prefix)])
    return found


def _about_subject(draw: Draw, chain: Chain) -> list[Prompt]:
    """Another first hop on the subject. In a zero-shot step, one under the second hop too."""
    if not (chain.subject and draw.relations):
        return []
    _, alone, nested = map(phrased, draw.relations)
    if draw.few_shot:  # The chain's own kind gets the demonstrations that its other prompts have.
        other = replace(chain, first_hop=alone, first_hop_prompt="", relations=chain.kind)
        return [draw.prompter.first_hop(other)]
    prompts = [fact_prompt(draw.writer, chain.subject, alone)]
    if chain.second_hop.wordings:
        prompts.append(draw.writer.composed(Chain(chain.subject, nested, "", chain.second_hop)))
    return prompts


def _preserved(prompts: Iterable[Prompt]) -> list[Target]:
    return [Target(prompt, guide=prompt) for prompt in prompts]
