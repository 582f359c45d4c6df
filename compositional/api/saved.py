"""What an eraser and a subnetwork share: the model that they are for, and their folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors import SafetensorError
from torch import Tensor

from compositional.core import arguments
from compositional.core.files import Record, Tensors, csv_bytes, read_tensors, write_tensors
from compositional.core.outputs import Output
from compositional.core.versions import RELEASE, VERSIONS, check_version
from compositional.errors import InputError
from compositional.models.pretrained.families import FAMILIES
from compositional.models.pretrained.model import PROJECTIONS, Model

SAMPLED = 16  # Weights of each tensor.


@dataclass(frozen=True, eq=False, repr=False)
class Owner:
    """The model that a value was fitted on, known by a sample of its weights.

    A checksum would refuse the same model in another dtype. The output projections are left out,
    since an edit or a subnetwork that is applied changes those.
    """

    name: str
    sample: Tensor  # [tensor, its first and last size and then SAMPLED of its weights]

    @classmethod
    def of(cls, model: Model) -> "Owner":
        editable = {
            id(model.projection(site, layer).weight)
            for site in PROJECTIONS
            for layer in range(len(model.layers))
        }
        rows = []
        for weight in model.decoder.parameters():
            if id(weight) not in editable:
                places = torch.arange(SAMPLED) * (weight.numel() - 1) // (SAMPLED - 1)
                values = weight.detach().flatten()[places].cpu().float()
                rows.append(torch.cat([torch.tensor([len(weight), weight.shape[-1]]), values]))
        return cls(model.name, torch.stack(rows))

    def checked(self, model: Any, what: str) -> Model:
        """`model` is from `load`, or is a transformers model. `what` is the value that needs it."""
        if not isinstance(model, Model):
            if getattr(getattr(model, "config", None), "model_type", None) not in FAMILIES:
                raise arguments.refusal("model", f"{self.name}, which {what} is for", model)
            model = Model(model, tokenizer=None, name=self.name)
        theirs = Owner.of(model).sample
        has_shape = theirs.shape == self.sample.shape and theirs[:, :2].equal(self.sample[:, :2])
        if not has_shape or not theirs.allclose(self.sample, rtol=2**-7, atol=1e-6):
            raise InputError(
                f"{what[0].upper()}{what[1:]} was fitted on {self.name}, and this model has other"
                f" {'weights' if has_shape else 'sizes'}. Fit it again on this one."
            )
        return model


def save(
    folder: str | Path,
    kind: str,
    owner: Owner,
    *,
    tensors: Tensors,
    record: Record,
    tables: dict[str, pd.DataFrame],
) -> None:
    """KIND.safetensors holds all that is read back. Each table is also written as NAME.csv."""
    header = {
        "format_version": VERSIONS[kind],
        "compositional": RELEASE,
        "model": owner.name,
        "tables": {name: table.to_dict("split", index=False) for name, table in tables.items()},
    }
    with Output(folder, kind).staged() as stage:
        copies = {name: tensor.clone() for name, tensor in tensors.items()}  # Some share memory.
        write_tensors(
            stage / f"{kind}.safetensors", copies | {"model": owner.sample}, header | record
        )
        for name, table in tables.items():
            (stage / f"{name}.csv").write_bytes(csv_bytes(table))


@dataclass(frozen=True, eq=False, repr=False)
class Saved:
    owner: Owner
    tensors: Tensors
    record: Record

    def table(self, name: str) -> pd.DataFrame:
        stored = self.record["tables"][name]
        return pd.DataFrame(stored["data"], columns=stored["columns"])


@contextmanager
def opened(folder: str | Path, kind: str, model: Model) -> Iterator[Saved]:
    """What `save` wrote for this model. Inside the context, a part that is amiss is bad input."""
    path = arguments.path("folder", folder) / f"{kind}.safetensors"
    if not path.is_file():
        raise InputError(f"The folder {path.parent} has no {path.name}, so it holds no {kind}.")
    try:
        tensors, record = read_tensors(path)
        check_version(kind, record, path)
        owner = Owner(str(record["model"]), tensors["model"])
        owner.checked(model, f"the {kind} in {path.parent}")
        yield Saved(owner, tensors, record)
    except InputError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RuntimeError):
        raise InputError(f"{path} is damaged. Save the {kind} again.") from None
