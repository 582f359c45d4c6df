"""Load a folder that holds a peft adapter, as its base model with the adapter merged in."""

import json
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError

from compositional.core.progress import say
from compositional.errors import InputError
from compositional.models.pretrained.model import Model

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"


def merged(folder: Path, load: Callable[[str], Model]) -> Model:
    """Left apart, an adapter would be missed by all that reads a weight, such as an edit."""
    from peft import PeftModel

    if not (folder / WEIGHTS).exists():  # peft would go on to a pickle.
        raise InputError(f"{folder} has an adapter with no {WEIGHTS}. Save it as safetensors.")
    try:
        config = json.loads((folder / CONFIG).read_bytes())
        kind, named = config["peft_type"], config.get("base_model_name_or_path")
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{folder / CONFIG} is not an adapter's configuration.") from None
    if kind != "LORA":
        raise InputError(f"{folder} has a {kind} adapter. Only LoRA adapters can be merged.")
    own = (folder / "config.json").exists()
    if not own and not named:
        raise InputError(f"{folder / CONFIG} does not name its base model.")
    try:
        base = _without_adapter(folder, load) if own else load(str(named))
    except InputError as error:
        raise InputError(f"The base model of {folder}: {error}") from None
    if not own and config.get("revision") not in (None, "main", base.revision):
        say(f"{folder} was made for revision {config['revision']} of {named}, which may differ.")
    try:
        adapted = PeftModel.from_pretrained(base.network, folder, torch_device="cpu")
        network = adapted.merge_and_unload()
    except (ValueError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"The adapter in {folder} does not fit its base model: {cause}") from None
    say(
        f"{folder}: its adapter is merged into {'its model' if own else named}. An edit that you"
        " save goes on top of the two."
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
