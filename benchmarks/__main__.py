"""Run the benchmarks, each in a process of its own so that its peak memory is its own."""

import subprocess
import sys
from importlib import import_module
from typing import Annotated

import typer

from compositional.core.hardware import choose

WORKLOADS = {
    "start-up": "commands.start_up",
    "prompt": "prompt.run",
    "jacobian": "jacobian.run",
    "sweep": "sweep.run",
    "heads": "heads.run",
    "precision": "precision.run",
    "editing": "editing.run",
    "fine-tuning": "fine_tuning.run",
    "erasure": "erasure.run",
    "subnetwork": "erasure.subnetwork",
    "training": "training.run",
    "masks": "masks.run",
    "mask-accuracy": "masks.to_accuracy",
    "compile": "training.compiled",
    "scaling": "scaling.run",
    "reading": "reading.run",
    "diagnose": "commands.diagnose",
    "repair": "commands.repair",
    "grid": "commands.grid",
}


def main(
    only: Annotated[list[str] | None, typer.Argument(help=", ".join(WORKLOADS))] = None,
    brief: Annotated[bool, typer.Option(help="Fewer rounds: minutes, and not an hour.")] = False,
    device: str = "auto",
) -> None:
    if unknown := set(only or ()) - set(WORKLOADS):
        sys.exit(f"There is no workload {unknown.pop()!r}. Use {', '.join(WORKLOADS)}.")
    if only and len(only) == 1:
        module, function = WORKLOADS[only[0]].split(".")
        print(f"\n== {only[0]}, on {(hardware := choose(device))}", flush=True)
        getattr(import_module(f"benchmarks.{module}"), function)(hardware, brief)
        return
    for name in only or WORKLOADS:
        options = [f"--device={device}", "--brief" if brief else "--no-brief"]
        subprocess.run([sys.executable, "-m", "benchmarks", name, *options], check=True)


if __name__ == "__main__":
    typer.run(main)
