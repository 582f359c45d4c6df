"""Where unfinished work keeps its state, to go on from after an interruption."""

import time
from pathlib import Path

from safetensors import SafetensorError

from compositional.core.files import Record, Tensors, read_tensors, write_tensors

State = tuple[Tensors, Record]

SECONDS_BETWEEN_CHECKPOINTS = 20.0


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._saved = time.monotonic()

    def load(self) -> State | None:
        return read_if_whole(self.path)

    def due(self) -> bool:
        return time.monotonic() - self._saved >= SECONDS_BETWEEN_CHECKPOINTS

    def save(self, tensors: Tensors, record: Record) -> None:
        write_tensors(self.path, tensors, record)
        self._saved = time.monotonic()


def read_if_whole(path: Path) -> State | None:
    try:
        return read_tensors(path)
    except (FileNotFoundError, SafetensorError):  # What is damaged is simply made again.
        return None
