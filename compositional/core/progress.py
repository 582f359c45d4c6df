"""Progress as plain lines on standard error.

Lines, unlike redrawn bars, read the same in a terminal, a log and a notebook, and when
several processes write at once.
"""

import sys
import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

SECONDS_BETWEEN_LINES = 15.0
_FORMAT = "{desc}: {n_fmt}/{total_fmt} [{elapsed} so far, at most {remaining} left]"


def say(message: str) -> None:
    sys.stderr.write(message + "\n")
    sys.stderr.flush()


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    """Yield the items, and report now and then how far they are."""
    start = last_line = time.monotonic()
    for done, item in enumerate(items):
        now = time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LINES:
            say(tqdm.format_meter(done, len(items), now - start, prefix=label, bar_format=_FORMAT))
            last_line = now
        yield item
