"""The command line. Each command imports what it needs, so that the rest start quickly."""

import io
import json
import os
import sys
from contextlib import redirect_stderr
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import compositional
from compositional.core.outputs import Output, shared_name
from compositional.errors import InputError
from compositional.experiments.twohop.names import DEFAULT_LENSES

app = typer.Typer(
    help="How transformers compose. The manual is in book/manual.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Out = Annotated[
    Path,
    Option(help="A folder that is new, empty, or this command's earlier output.", file_okay=False),
]
Scale = Annotated[
    str | None, Option(help="quick, standard or paper. Default: COMPOSITIONAL_SCALE, or standard.")
]
Device = Annotated[
    str, Option(help="cpu, cuda, cuda:N or mps. auto: COMPOSITIONAL_DEVICE, or the best.")
]
Dtype = Annotated[
    str, Option(help="float32, bfloat16 or float16. auto: COMPOSITIONAL_DTYPE, or a safe one.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="The seed of all that is random.")]
Task = Annotated[str | None, Option(help="mt (translation) or sp (parsing). Default: both.")]
Data = Annotated[
    Path | None,
    Option(help="Pairs in the authors' layout, or that of COGS. Default: our language."),
]
Width = Annotated[int | None, Option(help="Of the model's states. Default: the scale's.")]
Depth = Annotated[int | None, Option(help="Layers in the encoder, and in the decoder. Default: 3.")]
Heads = Annotated[int | None, Option(help="Of attention. Default: 4.")]
Steps = Annotated[int | None, Option(help="Of the base model's training. Default: the scale's.")]
Concepts = Annotated[Path | None, Option(help="Labelled sentences, with --data.")]
Erasure = Annotated[
    str, Option(help="conditional: what labels say beyond position and word class. plain: LEACE.")
]
Count = Annotated[int | None, Option(help="Sentences in this set. Default: the scale's.")]
File = Annotated[
    Path | None,
    Argument(help="Chains, as CSV, TSV, JSON, .xlsx or a public set. Default: the built-in ones."),
]
Model = Annotated[
    str | None,
    Option(help="A name on the Hub, or a folder. Default: COMPOSITIONAL_MODEL, or the scale's."),
]
Limit = Annotated[int | None, Option(min=1, help="Take a random sample of this many chains.")]
Hops = Annotated[
    list[str] | None,
    Option(help="Take the chains with so many hops: 2, 3, 4, or several, as 2,3,4. Default: 2."),
]
Demonstrations = Annotated[
    str, Option(help="What comes before each prompt: auto, rows, built-in, none, or a text file.")
]
Figures = Annotated[
    list[str] | None,
    Option(help="Also write each chart, with its data, to figures/: svg, pdf, png, or several."),
]
Lenses = Annotated[
    list[str] | None,
    Option(help="Lenses: logit, jacobian, names, patchscopes, or several. Default: logit,names."),
]
Style = Annotated[str, Option(help="cloze or question.")]


@app.command()
def diagnose(
    out: Out,
    file: File = None,
    model: Model = None,
    limit: Limit = None,
    style: Style = "cloze",
    hops: Hops = None,
    demonstrations: Demonstrations = "auto",
    figures: Figures = None,
    scale: Scale = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    seed: Seed = 0,
    kind: Lenses = None,
) -> None:
    """Find where a model fails to chain two facts, and write report.html and items.csv."""
    lengths = ",".join(hops or ["2"])
    _check_out(out, "diagnose", file=file, model=model, demonstrations=demonstrations)
    _check_inputs(file, hops=lengths, figures=figures)
    found = compositional.diagnose(
        file,
        model=model,
        limit=limit,
        style=style,
        hops=lengths,
        demonstrations=demonstrations,
        scale=scale,
        seed=seed,
        device=device,
        dtype=dtype,
        kind=kind or DEFAULT_LENSES,
    )
    _save(found, out, figures, ["report.html", "items.csv"])


@app.command()
def repair(
    out: Out,
    file: File = None,
    model: Model = None,
    limit: Limit = None,
    label_free: Annotated[
        bool, Option("--label-free", help="Take the bridge and the answer from the model itself.")
    ] = False,
    method: Annotated[str, Option(help="distill, creme or lora.")] = "distill",
    style: Style = "cloze",
    hops: Hops = None,
    demonstrations: Demonstrations = "auto",
    figures: Figures = None,
    scale: Scale = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    seed: Seed = 0,
) -> None:
    """Edit a model for its failures, test the edit, and write it as a LoRA adapter.

    If the edit does too much harm, only the report is written, and the exit status is 1.
    """
    lengths = ",".join(hops or ["2"])
    _check_out(out, "repair", file=file, model=model, demonstrations=demonstrations)
    _check_inputs(file, hops=lengths, figures=figures, labelled=not label_free)
    done = compositional.repair(
        file,
        model=model,
        limit=limit,
        label_free=label_free,
        method=method,
        style=style,
        hops=lengths,
        demonstrations=demonstrations,
        scale=scale,
        seed=seed,
        device=device,
        dtype=dtype,
    )
    _save(done, out, figures, ["adapter/", "report.html", "repairs.csv"])
    if done.refused:
        raise typer.Exit(1)


@app.command()
def compare(
    out: Out,
    folders: Annotated[
        list[Path],
        Argument(help="Two or more that diagnose wrote. The rest are held against the first."),
    ],
    name: Annotated[
        list[str] | None, Option(help="Give it once for each folder. Default: the models' names.")
    ] = None,
    known_to_all: Annotated[
        bool,
        Option(
            "--known-to-all", help="Measure the gaps only on the chains that every model knows."
        ),
    ] = False,
    figures: Figures = None,
) -> None:
    """Put diagnoses side by side, and write report.html, gaps.csv and changed.csv."""
    Output(out, "compare").check()
    found = compositional.compare(folders, names=name, known_to_all=known_to_all)
    _save(found, out, figures, ["report.html", "gaps.csv", "changed.csv"])


@app.command()
def world(
    out: Out,
    mechanism: Annotated[
        str, Option(help="composer, memorizer, shortcut, associator or natural.")
    ] = "composer",
    seed: Seed = 0,
    device: Device = "auto",
    dtype: Dtype = "auto",
) -> None:
    """Train a small model whose mechanism is known, and write model/, chains.csv and world.json."""
    Output(out, "world").check()
    made = compositional.world(mechanism, seed=seed, device=device, dtype=dtype)
    made.save(out)
    print(made, f"Wrote model/, chains.csv and world.json to {out}.", sep="\n")


@app.command()
def parse(
    sentences: Annotated[list[str], Argument(help="Each in quotes. '-' reads lines from stdin.")],
    as_json: Annotated[bool, Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Give the Japanese and the logical form of English sentences."""
    _import_nltk_quickly()
    failed = False
    for argument in sentences:
        lines = _standard_input() if argument == "-" else {"": argument}
        for place, text in lines.items():
            try:
                found = compositional.parse(text)
                result = {"logical_form": found.logical_form, "japanese": found.japanese}
            except InputError as error:
                result = {"error": str(error)}
                failed = True
            if as_json:
                print(json.dumps({"sentence": text, **result}, ensure_ascii=False))
            elif "error" in result:
                print(f"{place}{text[:200]!r}: {result['error']}", file=sys.stderr)
            else:
                print(text, result["japanese"], result["logical_form"], sep="\n  ")
    raise typer.Exit(int(failed))


@app.command()
def generate(
    out: Out,
    scale: Scale = None,
    seed: Seed = 0,
    train: Count = None,
    dev: Count = None,
    test: Count = None,
    gen: Count = None,
    concepts: Count = None,
) -> None:
    """Write our language's data sets in the authors' layout."""
    from compositional.core.arguments import scale_name
    from compositional.data.grammar.corpus import SIZES

    asked = {"train": train, "dev": dev, "test": test, "gen": gen, "concepts": concepts}
    changes = {name: count for name, count in asked.items() if count is not None}
    sizes = replace(SIZES[scale_name(scale)], **changes)
    Output(out, "generate").check()
    compositional.generate(sizes, seed).save(out)
    print(f"Wrote {sizes} to {out}.")


@app.command()
def generalize(
    out: Out,
    data: Data = None,
    task: Task = None,
    scale: Scale = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    seed: Seed = 0,
    width: Width = None,
    depth: Depth = None,
    heads: Heads = None,
    steps: Steps = None,
) -> None:
    """Train a model, find its subnetworks, and write accuracy.csv with the weights and masks."""
    _check_trials(out, "generalize", task=task, seed=seed, data=data)
    results = compositional.generalize(
        task,
        data=data,
        scale=scale,
        seed=seed,
        device=device,
        dtype=dtype,
        width=width,
        depth=depth,
        heads=heads,
        steps=steps,
    )
    results.save(out)
    print(results.summary(), f"Wrote {out / 'accuracy.csv'}.", sep="\n")


@app.command()
def scrub(
    out: Out,
    data: Data = None,
    concepts: Concepts = None,
    task: Task = None,
    scale: Scale = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    seed: Seed = 0,
    width: Width = None,
    depth: Depth = None,
    heads: Heads = None,
    steps: Steps = None,
    erasure: Erasure = "conditional",
) -> None:
    """Erase syntactic concepts from the model and its subnetworks, and write scrubbing.csv."""
    _check_trials(out, "scrub", task=task, seed=seed, data=data)
    results = compositional.scrub(
        task,
        data=data,
        concepts=concepts,
        scale=scale,
        seed=seed,
        device=device,
        dtype=dtype,
        width=width,
        depth=depth,
        heads=heads,
        steps=steps,
        erasure=erasure,
    )
    results.save(out)
    print(results.summary(), f"Wrote {out / 'scrubbing.csv'}.", sep="\n")


@app.command()
def grid(
    out: Out,
    task: Annotated[list[str] | None, Option(help="mt or sp. Default: both.")] = None,
    pattern: Annotated[list[str] | None, Option(help="Such as pp-iobj. Default: all.")] = None,
    seed: Annotated[list[str] | None, Option(help="Default: 0,1,2; at quick, 0.")] = None,
    concept: Annotated[
        list[str] | None, Option(help="Such as dependency_iobjmod, or none. Default: all.")
    ] = None,
    data: Data = None,
    concepts: Concepts = None,
    scheduler: Annotated[
        str | None, Option(help="A Dask scheduler's address. Default: a local cluster.")
    ] = None,
    workers: Annotated[
        int | None,
        Option(min=1, max=256, help="Of a local cluster. Default: one a core, or up to 3 a GPU."),
    ] = None,
    scale: Scale = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    width: Width = None,
    depth: Depth = None,
    heads: Heads = None,
    steps: Steps = None,
    erasure: Erasure = "conditional",
) -> None:
    """Run generalize and scrub over many tasks, patterns, seeds and concepts, on Dask.

    Give several values of an option as --seed 0,1 or --seed 0 --seed 1.
    """
    Output(out, "grid").check()
    if not find_spec("distributed"):
        raise InputError('The grid needs Dask. In a clone, run: pip install ".[grid]"')
    if scheduler and workers:
        raise InputError("--workers sizes a local cluster, so it cannot go with --scheduler.")
    from compositional.experiments.grid.running import run_grid
    from compositional.experiments.seq2seq.settings import settings_for
    from compositional.experiments.seq2seq.summaries import grid_summary

    settings = settings_for(scale).resized(width=width, depth=depth, heads=heads, steps=steps)
    tables = run_grid(
        out,
        settings,
        tasks=task,
        patterns=pattern,
        seeds=seed,
        concept_names=concept,
        data=data,
        concept_folder=concepts,
        erasure=erasure,
        device=device,
        dtype=dtype,
        scheduler=scheduler,
        workers=workers,
    )
    print(grid_summary(tables, f"at scale {settings.name}"), f"Wrote {out}.", sep="\n")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Japanese must print in any locale.
    try:
        app(prog_name="compositional")
    except InputError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except RuntimeError as error:
        if "can't allocate memory" in str(error):
            sys.exit("This machine ran out of memory. Choose a smaller model or scale.")
        if "out of memory" not in str(error):
            raise
        sys.exit("The device ran out of memory. Choose a smaller model or scale, or --device cpu.")


def _import_nltk_quickly() -> None:
    """NLTK imports these where it can, which takes longer than all the rest. Parsing needs none."""
    hidden = [name for name in ("numpy", "scipy", "sklearn") if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import nltk  # noqa: F401
    finally:
        for name in hidden:
            del sys.modules[name]


def _standard_input() -> dict[str, str]:
    """The lines that are not empty, by their place."""
    from compositional.core import sheets

    lines = sheets.decode("Standard input", sys.stdin.buffer.read()).splitlines()
    return {f"Line {n}, ": line.strip() for n, line in enumerate(lines, 1) if line.strip()}


def _save(result: Any, out: Path, figures: list[str] | None, names: list[str]) -> None:
    print(result, flush=True)  # First, so that it is not lost if the files cannot be written.
    result.save(out, figures)
    names = ["figures/", *names] if figures else names
    *others, last = [name for name in names if (out / name).expanduser().exists()]
    print(
        f"Wrote {', '.join(others)} and {last} to {out}." if others else f"Wrote {last} to {out}."
    )


def _check_out(
    out: Path, command: str, *, file: Path | None, model: str | None, demonstrations: str
) -> None:
    """Refuse now what the `save` of a diagnosis or a repair would refuse after the work."""
    inputs = [file, model or os.environ.get("COMPOSITIONAL_MODEL"), demonstrations]
    Output(out, command, inputs=inputs).check()


def _check_trials(
    out: Path, command: str, *, task: str | None, seed: int, data: Path | None
) -> None:
    """The same for `generalize` and `scrub`."""
    covers: dict[str, list[Any]] = {"task": [task.lower()]} if task else {}
    covers |= {"seed": [seed], "data": [shared_name(data) if data else "built-in"]}
    Output(out, command, covers=covers).check()


def _check_inputs(
    file: Path | None, *, hops: str, figures: list[str] | None, labelled: bool = True
) -> None:
    """Refuse a bad file at once, and not after the seconds that importing torch takes."""
    from compositional.api.figures import formats

    formats(figures)
    if file is None:
        return
    # A pipe can be read only once, and to read a large file twice would cost more than it saves.
    is_large = file.is_file() and file.stat().st_size > 5e6
    if not file.is_fifo() and not is_large:
        with redirect_stderr(io.StringIO()):  # Its notices come when it is read again.
            compositional.read_chains(file, labelled, hops=hops)
