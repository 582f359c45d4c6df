"""Write an edit as a LoRA adapter, which peft loads with no part of this package."""

import json
from pathlib import Path

import torch
from safetensors.torch import save
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D

from compositional.core.versions import VERSIONS
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.model import Model


def adapter_files(model: Model, edit: Edit) -> dict[str, bytes]:
    """The content of each file of the adapter's folder. An empty edit gives one of zeros."""
    terms = edit.terms or (_nothing(model),)
    names = {module: name for name, module in model.network.named_modules()}
    modules = [model.projection(term.site, term.layer) for term in terms]
    rank = max(len(term.a) for term in terms)
    tensors = {}
    for term, module in zip(terms, modules, strict=True):
        # Many loaders take one rank for all layers, so the lower ones are filled with zeros.
        spare, prefix = rank - len(term.a), f"base_model.model.{names[module]}"
        tensors[f"{prefix}.lora_A.weight"] = F.pad(term.a, (0, 0, 0, spare)).cpu().contiguous()
        tensors[f"{prefix}.lora_B.weight"] = F.pad(term.b, (0, spare)).cpu().contiguous()
    folder = Path(model.name).expanduser()
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": str(folder.resolve()) if folder.is_dir() else model.name,
        "revision": None if folder.is_dir() else model.revision or None,
        "target_modules": [names[module] for module in modules],
        "r": rank,
        "lora_alpha": rank,  # peft scales by alpha / r.
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": isinstance(modules[0], Conv1D),
        "inference_mode": True,
    }
    header = {"format": "pt", "format_version": str(VERSIONS["adapter"])}
    return {
        "adapter_model.safetensors": save(tensors, header),
        "adapter_config.json": (json.dumps(config, indent=2) + "\n").encode(),
    }


def _nothing(model: Model) -> Term:
    outputs, inputs = model.shape("mlp_out", 0)
    return Term("mlp_out", 0, torch.zeros(1, inputs), torch.zeros(outputs, 1))
