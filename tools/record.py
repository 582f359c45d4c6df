"""Record all of Part I's tables for one model on a MQuAKE file. An interrupted run resumes."""

import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import typer

from compositional.twohop.mquake import read_mquake
from compositional.twohop.recorded import record
from compositional.twohop.settings import settings_for
from compositional.twohop.study import Study


def main(
    mquake: Path,
    model: str,
    out: Path,
    chains: int | None = None,
    items: int = 60,
    seed: int = 0,
    device: str = "auto",
) -> None:
    commit = subprocess.check_output(["git", "rev-parse", "--short=12", "HEAD"], text=True).strip()
    if subprocess.run(["git", "diff", "--quiet", "HEAD", "compositional/twohop"]).returncode:
        sys.exit("Commit your changes first, so that the run can name the code that made it.")
    settings = replace(settings_for("standard"), chains=chains, items=items)
    study = Study(model, read_mquake(mquake), scale=settings, seed=seed, device=device)
    words = [mquake.name if word == str(mquake) else word for word in sys.argv]
    record(study, out, "MQuAKE", shlex.join(["python", *words]), commit)


if __name__ == "__main__":
    typer.run(main)
