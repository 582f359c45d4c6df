"""Where each family of models keeps its parts. A new family is one more row."""

from typing import NamedTuple


class Family(NamedTuple):
    """Module paths: the first two in the decoder, the next two in a layer."""

    layers: str = "layers"
    norm: str = "norm"
    attn_out: str = "self_attn.o_proj"
    mlp_out: str = "mlp.down_proj"
    gain_offset: float = 0.0  # The final norm multiplies by this plus its weight.
    decoder: str = ""  # Its path in the base model, where that also reads images.


FAMILIES = {
    "llama": Family(),
    "mistral": Family(),
    "ministral": Family(),
    "ministral3": Family(),
    "qwen2": Family(),
    "qwen3": Family(),
    "phi3": Family(),
    "smollm3": Family(),
    "olmo2": Family(),
    "olmo3": Family(),
    "granite": Family(),
    "granitemoehybrid": Family(mlp_out="shared_mlp.output_linear"),  # Granite 4's dense models.
    "gemma2": Family(gain_offset=1.0),
    "gemma3_text": Family(gain_offset=1.0),
    "gemma3": Family(gain_offset=1.0, decoder="language_model"),
    "gpt2": Family(layers="h", norm="ln_f", attn_out="attn.c_proj", mlp_out="mlp.c_proj"),
    "gpt_neox": Family(
        norm="final_layer_norm", attn_out="attention.dense", mlp_out="mlp.dense_4h_to_h"
    ),
}
