"""How often the top token is that of fp32: under `auto` on hardware with bf16, and in 16 bits.

A processor without bf16 emulates it, slowly, with the same rounding of each result.
"""

import random
from unittest.mock import patch

from torch import Tensor

from compositional.core import hardware as devices
from compositional.core.hardware import Hardware, dtype_name
from compositional.data.chains.chain import built_in
from compositional.models.pretrained.loading import load
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prefix_tree import PrefixTree
from compositional.models.pretrained.prompts import Prompter

MODELS = ("openai-community/gpt2", "EleutherAI/pythia-160m", "HuggingFaceTB/SmolLM2-135M")
CHAINS = 100  # Each gives its composed prompt and its guide.


def run(hardware: Hardware, brief: bool) -> None:
    halves = ["bfloat16", *["float16"] * (hardware.device.type != "cpu")]  # A CPU's fp16 is slow.
    for name in MODELS:
        found: dict[str, Tensor] = {}
        for asked in ("float32", "auto", *halves):
            with patch.object(devices, "_has_bf16", return_value=True):
                model = load(name, hardware.device, asked)
            if (used := dtype_name(model.network.dtype)) not in found:
                found[used] = _top_tokens(model, CHAINS // 5 if brief else CHAINS)
            same = found[used] == found["float32"]
            print(f"{name:30}{asked:10}{used:10}{int(same.sum())} of {len(same)}", flush=True)


def _top_tokens(model: Model, count: int) -> Tensor:
    prompter, forest = Prompter(model), PrefixTree(model)
    chains = random.Random(0).sample(built_in(), count)
    prompts = [each(chain) for chain in chains for each in (prompter.composed, prompter.guide)]
    ends = [forest.add(prompt.ids)[-1] for prompt in prompts]
    forest.run()
    return forest.logits(ends).argmax(-1)
