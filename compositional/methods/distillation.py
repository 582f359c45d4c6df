"""Distillation: teach a description to stand for its bridge, with the unedited model as teacher.

Each training prompt has a guide. Where the prompt describes a bridge, the guide names it. Where the
prompt should not change, it is its own guide. A LoRA adapter is trained so that the edited model,
on the prompt, does what the unedited model does on the guide:

    loss = −log p(answer | prompt)                  where the prompt has an answer to learn
         + KL(p(· | guide) ‖ p(· | prompt))         on the next token, where it has none
         + α ‖h(prompt) − h(guide)‖² / ‖h(guide)‖²

h is the residual stream at the last token of the description, or of the bridge's name, in the
middle layers. Any second hop can read it there. The KL term also covers a passage of ordinary
prose. This is context distillation (Snell et al. 2022; Padmanabhan et al. 2023), with a loss on
hidden states as in FitNets (Romero et al. 2015).

>>> from compositional import Chain, load
>>> from compositional.models.pretrained.generation import continuation
>>> from compositional.models.pretrained.prompts import Prompter
>>> model = load("HuggingFaceTB/SmolLM2-360M")
>>> prompter = Prompter(model, demonstrations=())
>>> author, city = "the author of {}", "the city of birth of {}"
>>> chain = Chain("The Trial", author, "Franz Kafka", city, "Prague")
>>> prompt = prompter.composed(chain)
>>> target = Target(prompt, prompter.guide(chain), prompter.answer(prompt, "Prague"))
>>> edit = distill(model, [[target]] * 8, prose=["It rained all day."], recipe=Recipe())
>>> continuation(model, prompt.ids, 1, edit.changes)
' Prague'
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.core.checkpoints import Checkpoint
from compositional.core.progress import progress
from compositional.methods import lora
from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree

PROSE_TOKENS = 24  # In each step, at most.
MATCHED_LAYERS = 4  # Evenly spaced. Neighbouring layers' states differ little.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    adapter: lora.Recipe = field(default_factory=lora.Recipe)
    state_weight: float = 5.0  # α
    state_depths: tuple[float, float] = (0.4, 0.8)  # The shares of the model where h is matched.
    preserving_weight: float = 2.0  # On both terms, for a prompt that is its own guide.
    prose_weight: float = 4.0

    def matched_layers(self, model: Model) -> list[int]:
        layers = lora.layers_between(model, self.state_depths)
        return list(layers[:: -max(len(layers) // MATCHED_LAYERS, 1)])


class Target(NamedTuple):
    """On `prompt`, the edited model should do what the unedited one does on `guide`."""

    prompt: Prompt
    guide: Prompt
    answer: tuple[int, ...] = ()  # If given, these tokens are taught in place of the guide's next.

    @property
    def has_description(self) -> bool:
        return "description" not in self.prompt.lacks + self.guide.lacks


class Teacher(NamedTuple):
    """What the unedited model does. Its last states stand for its logits, which are far larger."""

    matched: dict[Prompt, Tensor]  # By guide, h: [matched layer, width]
    last: dict[Prompt, Tensor]  # By guide, the last layer's state at the last token: [width]
    prose: list[tuple[list[int], Tensor]]  # Each passage's tokens, and the same: [token, width]


def kl_divergence(*, before: Tensor, after: Tensor) -> Tensor:
    """KL(before ‖ after) in nats: [token]. Both are logits: [token, vocabulary]."""
    log_p = before.log_softmax(-1)
    log_q = after.log_softmax(-1)
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def state_distance(*, edited: Tensor, guide: Tensor) -> Tensor:
    """‖h(prompt) − h(guide)‖² / ‖h(guide)‖², for states [..., width]."""
    return (edited - guide).square().sum(-1) / guide.square().sum(-1)


def distill(
    model: Model,
    batches: Sequence[Sequence[Target]],
    *,
    prose: Sequence[str],
    recipe: Recipe,
    checkpoint: Checkpoint | None = None,
) -> Edit:
    """Train an adapter, with one step for each batch. The steps take the `prose` in turn."""
    guides = (target.guide for batch in batches for target in batch)
    teacher = teacher_on(model, guides, prose[: len(batches)], recipe.matched_layers(model))
    return lora.train(
        model,
        lambda step: loss(model, batches[step], teacher, step=step, recipe=recipe),
        steps=len(batches),
        recipe=recipe.adapter,
        checkpoint=checkpoint,
    )


def loss(
    model: Model, batch: Sequence[Target], teacher: Teacher, *, step: int, recipe: Recipe
) -> Tensor:
    """That of one step, for the model as it is now."""
    # The demonstrations are run without gradients, which halves their cost.
    texts = [
        Text((*prompt.ids, *answer[:-1]), read=prompt.last, first=prompt.start)
        for prompt, _, answer in batch
    ]
    prose, prose_states = teacher.prose[step % len(teacher.prose)]
    forward = Pass(model, [*texts, Text(prose, read=0)])
    with _recording(model, recipe.matched_layers(model)) as streams:
        all_logits = forward.logits()
    lengths = [len(target.answer) or 1 for target in batch]
    *logits, prose_logits = all_logits.split([*lengths, len(prose)])

    answered = [at for at, target in enumerate(batch) if target.answer]
    unanswered = [at for at, target in enumerate(batch) if not target.answer]
    described = [at for at, target in enumerate(batch) if target.has_description]
    weights = all_logits.new_tensor(
        [recipe.preserving_weight if target.guide == target.prompt else 1 for target in batch]
    )

    states = [teacher.last[batch[at].guide][None] for at in unanswered]
    kl = kl_divergence(
        before=model.logits(torch.cat([*states, prose_states])),
        after=torch.cat([*(logits[at] for at in unanswered), prose_logits]),
    )
    kl_on_prompts, kl_on_prose = kl.split([len(unanswered), len(prose)])
    terms = [recipe.prose_weight * kl_on_prose.mean()]
    if unanswered:
        terms.append((weights[unanswered] * kl_on_prompts).mean())
    if answered:
        on_answers = [_answer_loss(logits[at], batch[at].answer) for at in answered]
        terms.append(torch.stack(on_answers).mean())
    if described and recipe.state_weight:
        rows = [forward.row(at, batch[at].prompt.description) for at in described]
        edited = torch.stack([stream[rows] for stream in streams.values()], dim=1)
        guide = torch.stack([teacher.matched[batch[at].guide] for at in described])
        distances = state_distance(edited=edited.float(), guide=guide.float())  # [target, layer]
        terms.append(recipe.state_weight * (weights[described, None] * distances).mean())
    return torch.stack(terms).sum()


def teacher_on(
    model: Model, guides: Iterable[Prompt], prose: Sequence[str], layers: Sequence[int]
) -> Teacher:
    """Run the unedited model once on each distinct guide and passage."""
    top = len(model.layers) - 1
    teacher = Teacher(matched={}, last={}, prose=[])

    def read_guides(tree: PrefixTree, batch: list[Prompt]) -> None:
        paths = [tree.add(guide.ids) for guide in batch]
        ends = [path[guide.description] for guide, path in zip(batch, paths, strict=True)]
        matched = torch.stack([tree.states("resid_post", layer, ends) for layer in layers], dim=1)
        last = tree.states("resid_post", top, [path[-1] for path in paths])
        teacher.matched.update(zip(batch, matched, strict=True))
        teacher.last.update(zip(batch, last, strict=True))

    def read_prose(tree: PrefixTree, batch: list[list[int]]) -> None:
        teacher.prose.extend((ids, tree.states("resid_post", top, tree.add(ids))) for ids in batch)

    distinct = sorted(set(guides), key=lambda guide: guide.ids)  # Neighbours share a prefix.
    shown = progress(distinct, "reading the guides")
    list(in_batches(model, shown, lambda tree, guide: tree.add(guide.ids), read_guides))
    passages = [model.tokenizer.encode(text)[:PROSE_TOKENS] for text in prose]
    list(in_batches(model, passages, PrefixTree.add, read_prose))
    return teacher


def _answer_loss(logits: Tensor, answer: Sequence[int]) -> Tensor:
    """−log p(answer | prompt). logits: [token of the answer, vocabulary]."""
    return F.cross_entropy(logits, torch.tensor(answer, device=logits.device), reduction="sum")


@contextmanager
def _recording(model: Model, layers: Sequence[int]) -> Iterator[dict[int, Tensor]]:
    """By layer, in the order given, the residual stream of a pass in this context: [row, width]."""
    streams = dict.fromkeys(layers, torch.empty(0))
    with ExitStack() as hooks:
        for layer in layers:

            def keep(_: object, __: object, output: Tensor, layer: int = layer) -> None:
                streams[layer] = output[0]

            hooks.enter_context(model.layers[layer].register_forward_hook(keep))
        yield streams
