"""Execute notebooks in place, with their progress on the terminal and not in their outputs.

python tools/execute.py CHAPTER…
"""

import os
import platform
import re
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nbformat
import torch
import typer
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError

from compositional.core.arguments import scale_name
from compositional.core.hardware import choose
from compositional.display import chapters
from compositional.display.chapters import PART_II

SCORECARD = "08"


class Client(NotebookClient):
    def output(self, outs: list, msg: dict, display_id: Any, cell_index: int) -> Any:
        if msg["msg_type"] == "stream" and msg["content"]["name"] == "stderr":
            print(msg["content"]["text"], end="", file=sys.stderr, flush=True)
            return None
        return super().output(outs, msg, display_id, cell_index)


def execute(path: Path, after_each_cell: Callable[..., None] | None = None) -> None:
    print(f"Executing {path.name}", flush=True)
    start = time.monotonic()
    notebook = nbformat.read(path, as_version=4)
    _run(notebook, path, after_each_cell)
    notebook.metadata.update(computed_on=machine(), scale=scale_name())
    for cell in chapters.tagged(notebook, "solution"):  # Folded in Jupyter too.
        cell["metadata"]["jupyter"] = {"source_hidden": True, "outputs_hidden": True}
    nbformat.write(notebook, path)
    print(f"Executed {path.name} in {time.monotonic() - start:.0f} s", flush=True)


def _run(
    notebook: nbformat.NotebookNode, path: Path, after_each_cell: Callable[..., None] | None = None
) -> None:
    client = Client(
        notebook,
        timeout=None,
        record_timing=False,
        on_cell_executed=after_each_cell,
        resources={"metadata": {"path": path.parent}},
        # Worker processes then write straight to the terminal.
        extra_arguments=["--IPKernelApp.capture_fd_output=False", "--log-level=ERROR"],
    )
    try:
        client.execute()
    except CellExecutionError as error:
        sys.exit(f"{path} failed.\n{error}")


def machine() -> str:
    """All that must be the same for training and decoding to repeat exactly."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    found = re.findall(r"^(cpu family|model|CPU part)\s*: (.+)", text, re.MULTILINE)
    kind = ", ".join(f"{key} {value}" for key, value in dict(found).items())
    return f"{choose()}; {kind or platform.processor()}; transformers {version('transformers')}"


def side_by_side(paths: list[Path], work: Callable[[Path], None], script: list[str]) -> None:
    """Do the `work` on each chapter. `script`, followed by one path, must do the same.

    On a CPU two chapters run at once, which uses cores better than more threads do.
    """
    threads = torch.get_num_threads()
    both_parts = len({path.name < PART_II for path in paths}) == 2
    if not both_parts or threads < 2 or choose().device.type != "cpu":
        for path in paths:
            work(path)
        return
    environment = os.environ | {"OMP_NUM_THREADS": str(threads // 2)}

    def passes(path: Path) -> bool:
        return subprocess.call([sys.executable, *script, path], env=environment) == 0

    if not in_two_lanes(paths, passes):
        sys.exit("A chapter failed. Its error is above.")


def in_two_lanes(paths: list[Path], passes: Callable[[Path], bool]) -> bool:
    """Each lane takes one part in order, and then the other part from its end.

    So a chapter finds in the cache what those before it made, and no core is long idle. The
    scorecard reads both parts, and comes last. After a failure, no further chapter starts.
    """
    scorecard = [path for path in paths if path.name.startswith(SCORECARD)]
    part_one = [path for path in paths if path.name < PART_II]
    part_two = [path for path in paths if path not in part_one + scorecard]
    waiting = deque(part_one + part_two[::-1])
    failed: list[Path] = []

    def lane(take: Callable[[], Path]) -> None:
        while not failed:
            try:
                path = take()
            except IndexError:  # None is left.
                return
            if not passes(path):
                failed.append(path)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lane, (waiting.popleft, waiting.pop)))
    return not failed and all(passes(path) for path in scorecard)


def main(paths: list[Path]) -> None:
    side_by_side(paths, execute, script=[__file__])


if __name__ == "__main__":
    typer.run(main)
