"""The peer of Part II: a plain nn.Transformer loop, on padded batches in fp32."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from benchmarks.measure import check
from compositional.core.hardware import Hardware
from compositional.data.pairs import Pair
from compositional.methods.masks import BETA, GAMMA, INITIAL_THETA, ZETA, Mask, Probing, expected_l0
from compositional.models.seq2seq.batches import PAD, pack_pairs
from compositional.models.seq2seq.transformer import Transformer

BATCH_SIZE = 256  # The authors'.


class Plain(nn.Module):
    """torch's own transformer, with a copy of our model's weights."""

    waves: Tensor

    def __init__(self, ours: Transformer) -> None:
        super().__init__()
        size, self.vocabularies = ours.size, (ours.source, ours.target)
        shape = (size.width, size.heads, size.layers, size.layers, size.feed_forward, size.dropout)
        self.core = nn.Transformer(*shape, batch_first=True)
        self.core.encoder.norm = self.core.decoder.norm = None  # Ours has no final norms.
        self.source, self.target = (nn.Embedding(len(v), size.width) for v in self.vocabularies)
        self.head = nn.Linear(size.width, len(ours.target))
        angles = torch.arange(512)[:, None] * 10_000 ** (
            -torch.arange(0, size.width, 2) / size.width
        )
        self.register_buffer("waves", torch.stack([angles.sin(), angles.cos()], -1).flatten(1))

        alike: list[tuple[Any, Any]] = [
            (self.source, ours.source_embedding.table),
            (self.head, ours.head),
        ]
        alike.append((self.target, ours.target_embedding.table))
        sublayers: list[Any] = [ours.encoder[at : at + 2] for at in range(0, len(ours.encoder), 2)]
        sublayers += [list(layer.children()) for layer in ours.decoder]
        layers = [*self.core.encoder.layers, *self.core.decoder.layers]
        for layer, (*attentions, last) in zip(layers, sublayers, strict=True):
            alike += [(layer.linear1, last.block.up), (layer.linear2, last.block.down)]
            for number, sublayer in enumerate([*attentions, last], 1):
                alike.append((getattr(layer, f"norm{number}"), sublayer.norm))
            for name, sublayer in zip(("self_attn", "multihead_attn"), attentions, strict=False):
                theirs, block = getattr(layer, name), sublayer.block
                parts = (block.query, block.key, block.value)
                theirs.in_proj_weight.data = torch.cat([part.weight for part in parts])
                theirs.in_proj_bias.data = torch.cat([part.bias for part in parts])
                alike.append((theirs.out_proj, block.out))
        for theirs, own in alike:
            theirs.load_state_dict(own.state_dict())

    def forward(self, pairs: Sequence[Pair]) -> Tensor:
        """The mean cross-entropy."""
        source, target = (
            pad_sequence([torch.tensor(words.encode(line)) for line in side], True).to(
                self.waves.device
            )
            for words, side in zip(self.vocabularies, zip(*pairs, strict=True), strict=True)
        )
        x, y = (
            table(ids) * math.sqrt(table.embedding_dim) + self.waves[: ids.shape[1]]
            for table, ids in ((self.source, source), (self.target, target[:, :-1]))
        )
        causal = nn.Transformer.generate_square_subsequent_mask(y.shape[1], y.device)
        padding = {f"{name}_key_padding_mask": source == PAD for name in ("src", "memory")}
        logits = self.head(self.core(x, y, tgt_mask=causal, **padding))
        return F.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD)


def checked_copy(model: Transformer, pairs: Sequence[Pair], hardware: Hardware) -> Plain:
    """The peer, once it has given the model's loss on these pairs."""
    plain = Plain(model).to(hardware.device)
    sources, targets = zip(*model.tokenized(pairs), strict=True)
    batch = pack_pairs(sources, targets, hardware.device)
    loss = F.cross_entropy(model(batch), batch.labels)
    check("nn.Transformer", loss, plain(pairs).detach(), hardware)
    return plain


class PlainGates:
    """Mask training with fresh noise at each step. Its loss is that of `mask_trainer`."""

    def __init__(self, plain: Plain, model: Transformer, probing: Probing) -> None:
        self.plain = plain
        self.penalty = probing.penalty
        self.weights = {name: weight.detach() for name, weight in plain.named_parameters()}
        self.theta = {
            name: torch.full_like(weight, INITIAL_THETA, requires_grad=True)
            for name, weight in self.weights.items()
            if name.startswith("core") and weight.dim() == 2
        }
        self.names = list(model.matrices())
        for name, weight in self._as_ours(self.weights).items():
            if not weight.equal(model.matrices()[name]):
                raise AssertionError(f"nn.Transformer has another matrix in the place of {name}.")
        betas = (probing.momentum, 0.999)
        self.optimizer = torch.optim.Adam(self.theta.values(), probing.rate, betas)

    def step(self, pairs: Sequence[Pair]) -> None:
        weights = dict(self.weights)
        for name, theta in self.theta.items():
            concrete = torch.sigmoid((torch.rand_like(theta).logit(1e-6) + theta) / BETA)
            weights[name] = weights[name] * (concrete * (ZETA - GAMMA) + GAMMA).clamp(0, 1)
        l0 = torch.stack([expected_l0(theta) for theta in self._as_ours(self.theta).values()])
        loss = functional_call(self.plain, weights, (pairs,)) + self.penalty * l0.mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    def mask(self) -> Mask:
        """The mask so far, for our model."""
        return Mask.from_gates(self._as_ours(self.theta))

    def _as_ours(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The matrices are in our order, but torch stacks those of query, key and value."""
        matrices: list[Tensor] = []
        for name in self.theta:
            matrices += tensors[name].chunk(3 if "in_proj" in name else 1)
        return dict(zip(self.names, matrices, strict=True))
