"""Check that our forward pass gives a model's own logits.

A forest calls the layers one at a time. A family that does something else between or after them
would get wrong numbers and no error, so each model is compared with itself as it is loaded.
"""

import torch

from compositional.errors import InputError
from compositional.models.pretrained.attention import attending
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree

TEXT = "The river runs past the old mill and into the sea."
MAX_TOKENS = 12
# The error allowed, as a share of the logits' length: in fp32 on a CPU, in fp32 on a GPU, where a
# user may have chosen TF32, and in 16 bits, whose rounding alone comes to nearly 1%.
EXACT, TF32, ROUGH = 1e-4, 5e-3, 5e-2


@torch.no_grad()
def check_fidelity(model: Model) -> Model:
    """The model, if it passes."""
    network, config = model.network, model.config
    ids = [token % len(model.unembedding) for token in model.tokenizer(TEXT)["input_ids"]]
    del ids[min(MAX_TOKENS, config.max_position_embeddings) :]
    forest = PrefixTree(model)
    nodes = forest.add(ids)
    forest.run()
    ours = forest.logits(nodes)
    # Fused attention would drop Gemma 2's cap on its scores.
    with attending(model, "eager" if getattr(config, "attn_logit_softcapping", None) else "sdpa"):
        own = network(torch.tensor([ids], device=network.device), use_cache=False).logits[0].float()
    error = float((ours - model.finite(own)).norm() / own.norm().clamp_min(1e-9))
    if error > (ROUGH if network.dtype.itemsize < 4 else EXACT if own.is_cpu else TF32):
        raise InputError(
            f"{model.name} does something that this package does not follow: run a layer at a time,"
            f" its logits differ from its own by {error:.2%}. So no result could be trusted."
        )
    return model
