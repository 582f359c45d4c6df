"""Where unfinished work keeps its state, to go on from after an interruption."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from safetensors import SafetensorError

from compositional.core.files import Record, Tensors, read_tensors, write_tensors

State = tuple[Tensors, Record]

SECONDS_BETWEEN_CHECKPOINTS = 20.0  # At least.
BYTES_PER_SECOND = 0.5e6  # A larger state waits longer, so that no job writes faster than this.

_deadline = ContextVar("deadline", default=math.inf)


class OutOfTime(Exception):
    """The deadline has passed, and all that was done is saved."""


class Checkpoint:
    """One job's file of unfinished work. The job calls `save` whenever it is `due`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._last_saved = time.monotonic()

    def load(self) -> State | None:
        return read_if_whole(self.path)

    def due(self, size: int) -> bool:
        """Whether it is time to save a state of this many bytes."""
        next_save = self._last_saved + seconds_between(size)
        return time.monotonic() >= min(next_save, _deadline.get())

    def save(self, tensors: Tensors, record: Record) -> None:
        write_tensors(self.path, tensors, record)
        self._last_saved = time.monotonic()
        stop_if_late()


def seconds_between(size: int) -> float:
    """How long to wait between two saves of this many bytes."""
    return max(SECONDS_BETWEEN_CHECKPOINTS, size / BYTES_PER_SECOND)


@contextmanager
def stopping_after(seconds: float) -> Iterator[None]:
    """In this context, work that lasts longer saves its state and raises `OutOfTime`."""
    token = _deadline.set(time.monotonic() + seconds)
    try:
        yield
    finally:
        _deadline.reset(token)


def stop_if_late() -> None:
    if time.monotonic() >= _deadline.get():
        raise OutOfTime


def read_if_whole(path: Path) -> State | None:
    try:
        return read_tensors(path)
    except (FileNotFoundError, SafetensorError):  # What is damaged is simply made again.
        return None
