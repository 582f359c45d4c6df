"""Whole commands, each in a new process with an empty run cache."""

import functools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from compositional.core.hardware import Hardware
from compositional.data.chains.chain import built_in


def start_up(_: Hardware, brief: bool) -> None:
    print("\nStart-up, in seconds: the median of 7, and the range")
    for arguments in (["--help"], ["parse", "The friend gave the girl in the room a hat."]):
        times = [_measure(*arguments)[0] for _ in range(7)]
        print(f"{arguments[0]:8} {statistics.median(times):.2f}  {min(times):.2f}–{max(times):.2f}")


def _growth(command: str, hardware: Hardware, brief: bool) -> None:
    """The built-in chains, made up to 1,000 with some of them in other words."""
    chains = built_in()
    worded = [(chain, 0) for chain in chains]
    worded += [(chain, 3) for chain in random.Random(0).sample(chains, 1000 - len(chains))]
    rows = [
        {
            "subject": chain.subject,
            "first_hop": [chain.first_hop.wordings[number] for number in (usual, 1, 2)],
            "bridge": chain.bridge.name,
            "second_hop": [chain.second_hop.wordings[number] for number in (usual, 1, 2)],
            "answer": chain.answer.name,
            "bridge_aliases": chain.bridge.aliases,
            "answer_aliases": chain.answer.aliases,
        }
        for chain, usual in worded
    ]
    for limit in (100,) if brief else (100, 1000):
        with tempfile.TemporaryDirectory() as out:
            (file := Path(out, "chains.json")).write_text(json.dumps(rows))
            options = [f"--limit={limit}", f"--out={out}", f"--device={hardware.device}"]
            took, memory = _measure(command, str(file), "--scale=standard", *options)
        print(f"{command:9}{limit:5} chains {took:6.0f} s {memory / 1e9:5.2f} GB", flush=True)


diagnose, repair = (functools.partial(_growth, command) for command in ("diagnose", "repair"))


def grid(hardware: Hardware, brief: bool) -> None:
    """The quick grid for two seeds, with the cluster's start-up, on one worker and on two."""
    took = {}
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as out:
            options = [f"--workers={workers}", f"--out={out}", f"--device={hardware.device}"]
            took[workers], _ = _measure("grid", "--scale=quick", "--seed=0,1", *options)
        print(
            f"{workers} workers {took[workers]:6.0f} s {took[1] / took[workers]:5.2f}×", flush=True
        )


def _measure(*arguments: str) -> tuple[float, int]:
    """Seconds, and the peak of resident memory in bytes."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "compositional", *arguments],
            stdout=subprocess.DEVNULL,
            env=os.environ | {"COMPOSITIONAL_CACHE": cache},
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError(f"compositional {arguments[0]} failed.")
        return time.perf_counter() - start, usage.ru_maxrss * (
            1 if sys.platform == "darwin" else 1024
        )
