"""A pretrained model, with its parts under the same names in every family."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D

from compositional.core import arguments
from compositional.core.hardware import Hardware, not_finite
from compositional.models.pretrained.families import FAMILIES, Family

SITES = ("resid_post", "attn_out", "mlp_out")
HEAD_ROWS = 4096  # Of a 16-bit head, widened at a time. A whole copy would take gigabytes.


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A causal language model with its tokenizer."""

    network: Any
    tokenizer: Any
    name: str
    revision: str = ""  # Tells one set of weights from another of the same name.

    @property
    def family(self) -> Family:
        return FAMILIES[self.network.config.model_type]

    @property
    def config(self) -> Any:
        """That of the part which reads text."""
        return self.decoder.config

    @property
    def decoder(self) -> Any:
        """The embeddings, the blocks and the final norm."""
        return self.network.base_model.get_submodule(self.family.decoder)

    @property
    def hardware(self) -> Hardware:
        return Hardware(self.network.device, self.network.dtype)

    @property
    def layers(self) -> nn.ModuleList:
        """The blocks. The output of block n is the residual stream at layer n."""
        return self.decoder.get_submodule(self.family.layers)

    @property
    def unembedding(self) -> Tensor:
        """W_U: a row for each token."""
        return self.network.get_output_embeddings().weight.detach()

    @property
    def gain(self) -> Tensor:
        """What the final norm multiplies each feature by."""
        norm = self.decoder.get_submodule(self.family.norm)
        return norm.weight.detach().float() + self.family.gain_offset

    @property
    def stop_tokens(self) -> set[int]:
        stops = self.network.generation_config.eos_token_id
        return {*(stops if isinstance(stops, list) else [stops]), self.tokenizer.eos_token_id}

    def projection(self, site: str, layer: int) -> Any:
        """The linear map whose output is the site "attn_out" or "mlp_out"."""
        path = getattr(self.family, arguments.choice("site", site, SITES[1:]))
        return self.layers[self.checked_layer(layer)].get_submodule(path)

    def shape(self, site: str, layer: int) -> tuple[int, int]:
        """That map's outputs and inputs. GPT-2 stores its weights the other way round."""
        module = self.projection(site, layer)
        return (module.weight.T if isinstance(module, Conv1D) else module.weight).shape

    def checked_layer(self, layer: Any, argument: str = "layer") -> int:
        return arguments.whole_number(argument, layer, 0, len(self.layers) - 1)

    @torch.no_grad()
    def logits(self, states: Tensor, norm: bool = True, tokens: list[int] | None = None) -> Tensor:
        """Read residual states, [rows, width], as the model reads its last layer's.

        This is always in fp32. GPT-2's logits lie near −100, where bf16 has steps of 0.5.
        With `tokens`, only their columns are computed.
        """
        states = states.float()
        if not norm:
            return self.finite(self._unembed(states, tokens))
        final = self.decoder.get_submodule(self.family.norm)
        weights = {name: weight.float() for name, weight in final.named_parameters()}
        logits = self._unembed(functional_call(final, weights, states), tokens)
        if (scaling := getattr(self.config, "logits_scaling", 1)) != 1:
            logits /= scaling
        cap = getattr(self.network.config, "final_logit_softcapping", None)
        self.finite(logits)
        return cap * torch.tanh(logits / cap) if cap else logits

    def finite(self, values: Tensor) -> Tensor:
        """The values, unless one has overflowed."""
        if not values.sum(dtype=torch.float32).isfinite():
            raise not_finite(self.name, self.network.dtype)
        return values

    def describe(self) -> str:
        size = self.network.num_parameters() / 1e6
        return f"{self.name}, pretrained, with {len(self.layers)} layers and {size:,.0f}M weights"

    def _unembed(self, states: Tensor, tokens: list[int] | None) -> Tensor:
        head = self.network.get_output_embeddings()
        if tokens is not None:
            bias = None if head.bias is None else head.bias[tokens].float()
            return F.linear(states, head.weight[tokens].float(), bias)
        if head.weight.dtype == torch.float32:
            return head(states)
        parts = [F.linear(states, rows.float()) for rows in head.weight.split(HEAD_ROWS)]
        return torch.cat(parts, -1) if head.bias is None else torch.cat(parts, -1) + head.bias
