"""Execute notebooks in place, with their progress on the terminal and not in their outputs."""

import sys
import time
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError


class Client(NotebookClient):
    def output(self, outs: list, msg: dict, display_id: Any, cell_index: int) -> Any:
        if msg["msg_type"] == "stream" and msg["content"]["name"] == "stderr":
            print(msg["content"]["text"], end="", file=sys.stderr, flush=True)
            return None
        return super().output(outs, msg, display_id, cell_index)


def execute(path: Path) -> None:
    print(f"Executing {path.name}", flush=True)
    start = time.monotonic()
    notebook = nbformat.read(path, as_version=4)
    Client(
        notebook,
        timeout=None,
        record_timing=False,
        resources={"metadata": {"path": path.parent}},
        # Worker processes then write straight to the terminal.
        extra_arguments=["--IPKernelApp.capture_fd_output=False", "--log-level=ERROR"],
    ).execute()
    nbformat.write(notebook, path)
    print(f"Executed {path.name} in {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        try:
            execute(Path(name))
        except CellExecutionError as error:
            sys.exit(f"{name} failed.\n{error}")
