"""Record the tables of longer runs. An interrupted run resumes."""

import shlex
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import typer

from compositional import InputError, Study, read_chains
from compositional.core.hardware import choose
from compositional.data.chains.model_written import PROSE
from compositional.experiments.twohop.settings import settings_for
from compositional.papers import recordings
from compositional.papers.kumon2025 import evidence as kumon
from compositional.papers.li2024 import evidence as li
from compositional.papers.planted import evidence as planted_evidence
from compositional.papers.planted import scores as planted_scores

ROOT = Path(__file__).parents[1]
PASSAGES = 8
COMPARED = "distill,lora,creme,answer_injection,step_by_step,in_turn"
# By the name of its file, each of Part I's tables.
PART_ONE = {li.stored_name(table): table for table in (*li.TABLES, "repairs")}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def chapters(
    mquake: Path,
    model: str,
    out: Path,
    chains: int | None = None,
    items: int = 60,
    seed: int = 0,
    device: str = "auto",
    tables: str = ",".join(map(li.stored_name, li.TABLES)),
) -> None:
    """The tables of chapters 1 to 4, on a MQuAKE file, or on the chains named built-in.

    Each table is stored as it ends. `repairs` may be one of the --tables too.
    """
    command, commit = _origin(mquake)
    names = tables.split(",")
    _check_names(names, list(PART_ONE))
    held = {path.name.removesuffix(".csv.gz") for path in out.glob("*.csv.gz")}
    if others := ", ".join(sorted(held - set(names))):
        # One run.json speaks for all of a folder's tables.
        sys.exit(f"{out} has another run's {others}. Record those too, or use a new folder.")
    settings = replace(settings_for("standard"), chains=chains, items=items)
    if str(mquake) == "built-in":
        given, source = None, li.BUILT_IN
    else:
        given, source = read_chains(mquake), "MQuAKE"
    study = Study(model, given, scale=settings, seed=seed, device=device)
    for table in (PART_ONE[name] for name in names):
        run = li.to_record(study, {table: li.compute(study, table)}, source)
        run.record(out / recordings.RUN_FILE, command, commit)


@app.command(name="editors")
def compare_editors(
    prose: Path,
    model: str,
    out: Path,
    mquake: Path | None = None,
    chains: int | None = None,
    methods: str = COMPARED,
    edits: str | None = None,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Chapter 5's comparison of editors. Perplexity is also measured on the file `prose`.

    The chains are the built-in ones or --mquake's, or a sample of so many --chains. --edits has
    each size of adapter, as 50,100,200.
    """
    command, commit = _origin(mquake, prose)
    settings = settings_for("standard")
    sizes = [int(size) for size in edits.split(",")] if edits else [settings.edits]
    settings = replace(settings, chains=chains, edits=max(sizes))
    given = read_chains(mquake) if mquake else None
    study = Study(model, given, scale=settings, seed=seed, device=device)
    entries = [(name, size) for size in sizes for name in methods.split(",")]
    tables = {"editors": study.editors(entries, PROSE["check"] + _passages(prose))}
    source = "MQuAKE" if mquake else "our chains"
    li.to_record(study, tables, source).record(out / recordings.RUN_FILE, command, commit)


@app.command()
def seq2seq(
    names: list[str],
    task: str | None = None,
    seed: int = 1,
    data: Path | None = None,
    scale: str = "standard",
    out: Path = kumon.FOLDER,
    device: str = "auto",
) -> None:
    """Part II's tables, by name, on our language or on the folder of the authors' --data."""
    _check_names(names, list(kumon.EXPERIMENTS))
    command, commit = _origin(data)
    for name in names:
        own = " ".join(word for word in command.split(" ") if word == name or word not in names)
        for each in [task] if task else kumon.EXPERIMENTS[name].tasks:
            found = kumon.compute(name, scale, task=each, seed=seed, data=data, device=device)
            path = kumon.record_name(name, task=each, seed=seed, on_authors_data=bool(data))
            found.record(out / path, own, commit)


@app.command()
def world(seed: int, out: Path = planted_scores.FOLDER, device: str = "auto") -> None:
    """One seed of the invented world: its five models, and every instrument on them."""
    command, commit = _origin()
    found = planted_evidence.compute(seed, choose(device))
    found.record(out / f"seed-{seed}" / recordings.RUN_FILE, command, commit)


def _check_names(names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            sys.exit(f"There is no table {name!r}. Use {', '.join(known)}.")


def _passages(file: Path) -> list[str]:
    """A few, evenly spaced through the text."""
    passages = textwrap.wrap(" ".join(file.read_text(encoding="utf-8").split()), 400)
    step = max(len(passages) // PASSAGES, 1)
    return passages[::step][:PASSAGES]


def _origin(*files: Path | None) -> tuple[str, str]:
    """The command, with the inputs' folders left out, and the commit."""
    words = [Path(word).name if Path(word) in files else word for word in sys.argv]
    return shlex.join(["python", *words]), _commit()


def _commit() -> str:
    git, code = ["git", "-C", str(ROOT)], ["compositional", ":!compositional/papers/recorded"]
    if subprocess.run([*git, "diff", "--quiet", "HEAD", "--", *code]).returncode:
        sys.exit("Commit your changes first, so that the run can name the code that made it.")
    return subprocess.check_output([*git, "rev-parse", "--short=12", "HEAD"], text=True).strip()


if __name__ == "__main__":
    try:
        app()
    except InputError as error:
        sys.exit(str(error))
