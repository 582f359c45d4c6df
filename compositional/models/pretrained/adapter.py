"""LoRA adapters in peft's format: write an edit as one, or merge one into its base model."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save
from torch.nn import functional as F
from transformers.pytorch_utils import Conv1D

from compositional.core.progress import say
from compositional.core.versions import VERSIONS
from compositional.errors import InputError
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.model import Model

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"


def adapter_files(model: Model, edit: Edit) -> dict[str, bytes]:
    """The content of each file of the adapter's folder. An empty edit gives one of zeros."""
    terms = edit.terms or (_zero_term(model),)
    names = {module: name for name, module in model.network.named_modules()}
    modules = [model.projection(term.site, term.layer) for term in terms]
    rank = max(len(term.a) for term in terms)
    tensors = {}
    for term, module in zip(terms, modules, strict=True):
        # Many loaders take one rank for all layers, so the lower ones are filled with zeros.
        padding = rank - len(term.a)
        prefix = f"base_model.model.{names[module]}"
        tensors[f"{prefix}.lora_A.weight"] = F.pad(term.a, (0, 0, 0, padding)).cpu().contiguous()
        tensors[f"{prefix}.lora_B.weight"] = F.pad(term.b, (0, padding)).cpu().contiguous()
    folder = Path(model.name).expanduser()
    if folder.is_dir():
        base, revision = str(folder.resolve()), None
    else:
        base, revision = model.name, model.revision or None
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "revision": revision,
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
        WEIGHTS: save(tensors, header),
        CONFIG: (json.dumps(config, indent=2) + "\n").encode(),
    }


def _zero_term(model: Model) -> Term:
    outputs, inputs = model.shape("mlp_out", 0)
    return Term("mlp_out", 0, torch.zeros(1, inputs), torch.zeros(outputs, 1))


def merged(folder: Path, load: Callable[[str], Model]) -> Model:
    """The base model, from `load`, with the folder's adapter added to its weights.

    Left apart, an adapter would be missed by all that reads a weight, such as an edit.
    """
    from peft import PeftModel

    if not (folder / WEIGHTS).exists():  # peft would go on to a pickle.
        raise InputError(f"{folder} has an adapter with no {WEIGHTS}. Save it as safetensors.")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        kind = config["peft_type"]
        base_name = config.get("base_model_name_or_path")
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / CONFIG} is not an adapter's configuration.") from None
    if kind != "LORA":
        raise InputError(f"{folder} has a {kind} adapter. Only LoRA adapters can be merged.")
    has_own_base = (folder / "config.json").exists()
    if not has_own_base and not base_name:
        raise InputError(f"{folder / CONFIG} does not name its base model.")
    try:
        base = _without_adapter(folder, load) if has_own_base else load(str(base_name))
    except InputError as error:
        raise InputError(f"The base model of {folder}: {error}") from None
    revision = config.get("revision")
    if not has_own_base and revision not in (None, "main", base.revision):
        say(f"{folder} was made for revision {revision} of {base_name}, which may differ.")
    try:
        adapted = PeftModel.from_pretrained(base.network, folder, torch_device="cpu")
        network = adapted.merge_and_unload()
    except (ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"The adapter in {folder} does not fit its base model: {cause}") from None
    merged_into = "its model" if has_own_base else base_name
    say(
        f"{folder}: its adapter is merged into {merged_into}. An edit that you save goes on top of"
        " the two."
    )
    return replace(base, network=network.eval().requires_grad_(False))


def _without_adapter(folder: Path, load: Callable[[str], Model]) -> Model:
    """transformers applies any adapter that it finds, so it is shown only the other files."""
    with tempfile.TemporaryDirectory() as view:
        for path in folder.iterdir():
            if not path.name.startswith("adapter_"):
                Path(view, path.name).symlink_to(path.resolve())
        try:
            return load(view)
        except InputError as error:
            raise InputError(str(error).replace(view, str(folder))) from None
