"""Record the tables of longer runs. An interrupted run resumes."""

import shlex
import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path

import typer

from compositional import InputError, Study, read_chains
from compositional.data.chains.chain import built_in
from compositional.data.chains.prose import PROSE
from compositional.experiments.twohop.edit_scores import DRIFT
from compositional.experiments.twohop.joint_edits import ENTRIES
from compositional.experiments.twohop.settings import settings_for
from compositional.papers import recordings
from compositional.papers.kumon2025 import cases
from compositional.papers.kumon2025 import evidence as kumon
from compositional.papers.li2024 import evidence as li

ROOT = Path(__file__).parents[1]
PASSAGES = 8
COMPARED = "creme_plus,lora,memit,at_once,step_by_step,in_turn"  # Ours, and every baseline.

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
    tables: str = ",".join(li.TABLES),
) -> None:
    """The tables of chapters 1 to 4, on a MQuAKE file, or on the chains named built-in.

    Each table is stored as it ends. `repairs` may be one of the --tables too.
    """
    about, ours = _about(mquake), str(mquake) == "built-in"
    held = {path.name.removesuffix(".csv.gz") for path in out.glob("*.csv.gz")}
    if others := ", ".join(sorted(held - set(tables.split(",")))):
        # One run.json speaks for all of a folder's tables.
        sys.exit(f"{out} has another run's {others}. Record those too, or use a new folder.")
    settings = replace(settings_for("standard"), chains=chains, items=items)
    study = Study(
        model, None if ours else read_chains(mquake), scale=settings, seed=seed, device=device
    )
    for name in tables.split(","):
        found = {name: li.compute(study, name)}
        run = li.to_record(study, found, li.BUILT_IN if ours else "MQuAKE")
        run.record(out / recordings.SEVERAL, *about)


@app.command(name="editors")
def compare_editors(
    prose: Path,
    model: str,
    out: Path,
    mquake: Path | None = None,
    pool: list[Path] | None = None,
    methods: str = COMPARED,
    edits: str | None = None,
    ablate: bool = False,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Chapter 5's comparison of editors. Perplexity is also measured on the file `prose`.

    The chains are the built-in ones, with those of each --pool file, or else --mquake's. --edits
    has each size of adapter, as 50,100,200. --ablate tries every method and variant.
    """
    about = _about(mquake, prose, *(pool or ()))
    chains = read_chains(mquake) if mquake else built_in()
    chains += [chain for file in pool or () for chain in read_chains(file)]
    settings = settings_for("standard")
    sizes = [int(size) for size in edits.split(",")] if edits else [settings.edits]
    settings = replace(settings, edits=max(sizes))
    study = Study(model, chains, scale=settings, seed=seed, device=device)
    entries = [(m, size) for size in sizes for m in (ENTRIES if ablate else methods.split(","))]
    passages = textwrap.wrap(" ".join(prose.read_text(encoding="utf-8").split()), 400)
    passages = passages[:: max(len(passages) // PASSAGES, 1)][:PASSAGES]
    tables = {"editors": study.editors(entries, PROSE["check"] + passages)}
    if not mquake and not pool:  # Only our own chains' text is kept.
        drift = tables["editors"].query("test == 'open text'")
        tables["open_text"] = drift[["method", "edits", *DRIFT]]
    name = "pooled chains" if pool else "MQuAKE" if mquake else "our chains"
    li.to_record(study, tables, name).record(out / recordings.SEVERAL, *about)


@app.command()
def seq2seq(
    names: list[str],
    scale: str = "standard",
    data: Path | None = None,
    concepts: Path | None = None,
    task: str | None = None,
    out: Path = kumon.FOLDER,
    device: str = "auto",
) -> None:
    """Part II's tables, by name. With the authors' --data, the names are accuracy and scrubbing."""
    allowed = ["accuracy", "scrubbing"] if data else list(kumon.EXPERIMENTS)
    if unknown := set(names) - set(allowed):
        sys.exit(f"There is no table {unknown.pop()!r}. Use {', '.join(allowed)}.")
    if bool(concepts) != bool(data and "scrubbing" in names) or (concepts and len(names) > 1):
        sys.exit("With --data, record scrubbing on its own, and give it --concepts.")
    command, commit = _about(data, concepts)
    for name in names:
        own = " ".join(word for word in command.split(" ") if word == name or word not in names)
        found = kumon.compute(name, scale, device, data, concepts, task)
        found.record(out / (f"authors_{name}.json" if data else f"{name}.json"), own, commit)


@app.command()
def case(
    part: str,
    task: str,
    seed: int,
    data: Path | None = None,
    scale: str = "standard",
    out: Path = cases.FOLDER,
    device: str = "auto",
) -> None:
    """One run behind Part II's answer, on our language or on the authors' --data."""
    if part == "differences" and not data:
        sys.exit("The part differences compares our language with the authors' --data.")
    about = _about(data)
    found = cases.compute(part, task, seed, data, scale, device)
    name = f"{'authors' if data else 'ours'}-{task}-{seed}-{part}"
    found.record(out / name / recordings.SEVERAL, *about)


def _about(*files: Path | None) -> tuple[str, str]:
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
