"""Write files so that a reader never sees half of one."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

Tensors = dict[str, "Tensor"]
Record = dict[str, Any]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a scratch path, which takes the place of `path` once it is wholly written."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        if error.filename in (None, str(scratch)):  # A full disk names no file.
            error.filename = str(path)
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_tensors(path: Path, tensors: Tensors, record: Record) -> None:
    """Write safetensors with a JSON record in the header, so that neither is lost alone."""
    from safetensors.torch import save

    on_cpu = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header = {"record": json.dumps(record, default=_python_number)}
    with replacing(path) as scratch:
        scratch.write_bytes(save(on_cpu, header))


def read_tensors(path: Path) -> tuple[Tensors, Record]:
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        header = file.metadata() or {}
    return tensors, json.loads(header.get("record", "{}"))


def write_together(folder: Path, files: dict[str, bytes]) -> None:
    """Write all the files first, and only then let any of them replace an earlier one."""
    with ExitStack() as stack:
        for name, content in files.items():
            scratch = stack.enter_context(replacing(folder.expanduser() / name))
            scratch.write_bytes(content)


def csv_bytes(table: "DataFrame") -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    # A bare carriage return would not be quoted, and so would start a row.
    safe = table.replace("\r", "\n", regex=True)
    safe = safe.replace(r"^([=+\-@\t\n])", r"'\1", regex=True)
    return safe.to_csv(index=False, lineterminator="\n").encode()


def json_bytes(record: Record) -> bytes:
    return (json.dumps(record, indent=2, default=_python_number) + "\n").encode()


def _python_number(number: Any) -> object:
    """A NumPy number, which may come in with a user's own settings."""
    return number.item()
