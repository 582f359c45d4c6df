"""Prompts with known answers, and whether a model gets them right."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.scoring import Query, ask

READ_TOGETHER = 256  # Rows of logits, each as long as the vocabulary.


class Example(NamedTuple):
    prompt: tuple[int, ...]
    answer: tuple[int, ...]
    versus: tuple[int, ...] = ()  # A wrong answer, where the task is to choose between the two.


def correct(model: Model, examples: Sequence[Example]) -> Tensor:
    """For each, whether greedy decoding gives the answer, or it is likelier than `versus`."""
    choices = [each for each in examples if each.versus]
    responses = ask(model, [Query(each.prompt, [each.answer, each.versus]) for each in choices])
    right = {}
    for example, response in zip(choices, responses, strict=True):
        of_answer, of_versus = response.log_probabilities
        right[example] = of_answer > of_versus
    others = [each for each in examples if not each.versus]
    for batch in in_batches(model, others, _answer_nodes, _is_greedy):
        right |= batch
    return torch.tensor([right[example] for example in examples], dtype=torch.bool)


def _answer_nodes(tree: PrefixTree, example: Example) -> list[int]:
    """Those that predict the answer's tokens."""
    return tree.add([*example.prompt, *example.answer[:-1]])[-len(example.answer) :]


def _is_greedy(tree: PrefixTree, batch: list[Example]) -> dict[Example, bool]:
    paths = {example: _answer_nodes(tree, example) for example in batch}
    nodes = sorted({node for path in paths.values() for node in path})
    likeliest: dict[int, int] = {}
    for start in range(0, len(nodes), READ_TOGETHER):
        part = nodes[start : start + READ_TOGETHER]
        likeliest.update(zip(part, tree.logits(part).argmax(-1).tolist(), strict=True))
    return {
        example: tuple(likeliest[node] for node in path) == example.answer
        for example, path in paths.items()
    }
