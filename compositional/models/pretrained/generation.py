"""Greedy decoding: at each step, the model's likeliest token."""

import os
from collections.abc import Callable, Sequence

from compositional.models.pretrained.batching import in_batches
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import Changes, PrefixTree

Ids = tuple[int, ...]


def decode(
    tree: PrefixTree,
    prompts: Sequence[Sequence[int]],
    changes: Sequence[Changes],
    is_done: Callable[[int, Ids], bool],
) -> list[Ids]:
    """The tokens that follow each prompt, under that prompt's changes.

    A sequence ends with an end token, with the model's context, or when `is_done` is true of its
    index and its new tokens. The token that ended it is included.
    """
    if not prompts:
        return []
    stop_tokens = tree.model.stop_tokens
    context = tree.model.config.max_position_embeddings
    generated: list[Ids] = [()] * len(prompts)
    running = list(range(len(prompts)))
    while running:
        ends = [tree.add([*prompts[i], *generated[i]], changes[i])[-1] for i in running]
        tree.run()
        tokens = tree.logits(ends).argmax(-1).tolist()
        unfinished = []
        for i, token in zip(running, tokens, strict=True):
            generated[i] += (token,)
            is_full = len(prompts[i]) + len(generated[i]) > context
            if not (token in stop_tokens or is_full or is_done(i, generated[i])):
                unfinished.append(i)
        running = unfinished
    return generated


def continuation(
    model: Model, prompt: Sequence[int], max_tokens: int, changes: Changes = ()
) -> str:
    """The text that follows, with nothing trimmed. Only an end token stops it early."""
    tree = PrefixTree(model)
    [ids] = decode(tree, [prompt], [changes], is_done=lambda _, new: len(new) >= max_tokens)
    if ids[-1] in model.stop_tokens:
        ids = ids[:-1]
    # Decoded alone, the new tokens would lose their first space under SentencePiece.
    before = model.tokenizer.decode(list(prompt))
    after = model.tokenizer.decode([*prompt, *ids])
    shared = os.path.commonprefix([before, after])  # noqa: RUF071
    return after.removeprefix(shared)


def greedy(
    model: Model, prompts: Sequence[Ids], max_tokens: int, changes: Changes = ()
) -> list[Ids]:
    """The tokens that follow each prompt, up to `max_tokens`, an end token or the end of a line."""

    def ends_the_line(token: int) -> bool:
        return token in model.stop_tokens or "\n" in model.tokenizer.decode([token])

    def is_done(_: int, new: Ids) -> bool:
        return ends_the_line(new[-1]) or len(new) >= max_tokens

    def add(tree: PrefixTree, prompt: Ids) -> None:
        tree.add(prompt, changes)

    def read(tree: PrefixTree, batch: list[Ids]) -> list[Ids]:
        lines = decode(tree, batch, [changes] * len(batch), is_done)
        return [ids[:-1] if ends_the_line(ids[-1]) else ids for ids in lines]

    return [ids for batch in in_batches(model, prompts, add, read) for ids in batch]
