"""Lay a grid's steps out, run those that are not finished, and write both tables."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from distributed import Client, Future, KilledWorker, as_completed
from distributed.client import FutureCancelledError

from compositional.core.files import csv_bytes, json_bytes, write_text, write_together
from compositional.core.hardware import asked_dtype, choose, dtype_name
from compositional.core.progress import progress, say
from compositional.core.versions import RELEASE, VERSIONS
from compositional.data.pairs.concepts import Concept
from compositional.data.pairs.datasets import Dataset
from compositional.errors import InputError
from compositional.experiments.grid import steps
from compositional.experiments.grid.cluster import connect
from compositional.experiments.grid.steps import Step
from compositional.experiments.seq2seq.forecast import announce
from compositional.experiments.seq2seq.runs import Run
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.trials import Trial


@dataclass(frozen=True)
class _Cell:
    """One task, pattern and seed. Each step is under its key, and needs the one before."""

    name: str
    model: tuple[str, Step]
    run: tuple[str, Step]
    parts: dict[str, Step]


def grid(
    out: Path,
    sets: Sequence[Dataset],
    concepts: dict[str, list[Concept]],
    seeds: Sequence[int],
    settings: Settings,
    device: str = "auto",
    scheduler: str | None = None,
    workers: int | None = None,
    dtype: str = "auto",
    erasure: str = "plain",
) -> pd.DataFrame:
    """Each result is stored in `out`/parts as it arrives. Gives the table of accuracies.

    `erasure` is that of the concepts.
    """
    # The environment that names a dtype is this one, and not a worker's.
    where = (device, dtype_name(named) if (named := asked_dtype(dtype)) else "auto")
    cells = [_plan(d, concepts[d.pattern], settings, seed, *where) for seed in seeds for d in sets]
    folder = out.expanduser() / "parts"
    finished = []
    for cell in cells:
        finished.append(_finished(folder / cell.run[0], lambda path: Run.load(path, "cpu")))
        finished += [_finished(folder / key, _read_part) for key in cell.parts]
    say(f"{sum(finished)} of {len(finished)} parts are finished already.")
    if not all(finished):
        if not scheduler:  # Only this machine can be timed from here.
            hardware = choose(*where)
            announce([Trial(d, settings, s, hardware) for s in seeds for d in sets], controls=True)
        with connect(scheduler, workers, device) as client:
            _collect(_submit(client, cells, folder), folder)

    rows: dict[str, list[pd.DataFrame]] = {"accuracy": [], "scrubbing": []}
    used = set()
    for cell in cells:
        for key, step in cell.parts.items():
            table, where_run = _read_part(folder / key)
            rows[step.work.__name__].append(table)
            used.add(where_run)
    tables = {f"{name}.csv": pd.concat(parts) for name, parts in rows.items() if parts}
    if "scrubbing.csv" in tables:
        tables["scrubbing.csv"]["erasure"] = erasure
    about = {
        "format_version": VERSIONS["tables"],
        "command": "grid",
        "seeds": list(seeds),
        "erasure": erasure,
        "compositional": RELEASE,
        "hardware": sorted(used),
        "settings": asdict(settings),
    }
    files = {f"{cell.name}.safetensors": (folder / cell.run[0]).read_bytes() for cell in cells}
    files |= {name: csv_bytes(table) for name, table in tables.items()}
    write_together(out, files | {"grid.json": json_bytes(about)})
    return tables["accuracy.csv"]


def _finished(path: Path, read: Callable[[Path], object]) -> bool:
    """A part that was cut short, as by a copy or a crash, is deleted, and so made again."""
    if not path.exists():
        return False
    try:
        read(path)
    except (InputError, ValueError, LookupError, TypeError):
        say(f"{path} is damaged, and will be made again.")
        path.unlink()
        return False
    return True


def _read_part(path: Path) -> tuple[pd.DataFrame, str]:
    """Its rows, and the hardware that made them."""
    part = json.loads(path.read_bytes())
    return pd.DataFrame(part["rows"]), part["hardware"]


def _plan(
    data: Dataset, concepts: list[Concept], settings: Settings, seed: int, device: str, dtype: str
) -> _Cell:
    def step(work: Any, needed: Dataset, *extra: object) -> Step:
        return Step(work, needed, settings, seed, device, dtype, steps.code(), extra)

    # A step is sent only the sentences that it reads. So patterns share their base model.
    empty = Dataset(data.task, data.pattern, [], [], [], [], [], [])
    model = step(steps.model, replace(empty, pattern="", train=data.train))
    run = step(steps.subnetwork, replace(data, train=[], test=[], gen=[], cases={}))
    parts = [step(steps.accuracy, replace(data, train=data.train[: len(data.gen_train)]))]
    scored = replace(empty, **{k: getattr(data, k)[:n] for k, n in settings.scrubbed.items()})
    parts += [step(steps.scrubbing, scored, each) for each in (None, *concepts) if data.gen]
    run_key = run.key(model_key := model.key())
    name = f"{data.task}_{data.pattern}_{seed}"
    return _Cell(name, (model_key, model), (run_key, run), {p.key(run_key): p for p in parts})


def _submit(client: Client, cells: list[_Cell], folder: Path) -> list[Future]:
    """Nothing is scattered, so the scheduler can make again whatever a lost worker held."""
    models: dict[str, Future] = {}
    futures = []
    for cell in cells:
        (model_key, model), (run_key, run) = cell.model, cell.run
        waiting = {key: step for key, step in cell.parts.items() if not (folder / key).exists()}
        if not (folder / run_key).exists():
            if model_key not in models:  # Training is the longest step, so it starts first.
                models[model_key] = client.submit(model, key=model_key, priority=2)
            found = client.submit(run, models[model_key], key=run_key, priority=1)
            futures.append(found)
        elif waiting:
            found = client.submit(_Stored(Run.load(folder / run_key, "cpu")), key=run_key)
        futures += [client.submit(step, found, key=key) for key, step in waiting.items()]
    return futures


@dataclass(frozen=True)
class _Stored:
    run: Run

    def __call__(self) -> Run:
        return self.run


def _collect(futures: list[Future], folder: Path) -> None:
    arriving = as_completed(futures)
    for _ in progress(range(len(futures)), "grid"):
        future = next(arriving)
        try:
            result = future.result()
        except (KilledWorker, FutureCancelledError) as error:
            lost = "scheduler was lost"
            if isinstance(error, KilledWorker):
                lost = "workers keep dying, perhaps for lack of memory"
            raise InputError(f"The {lost}. Run the same command to go on from here.") from None
        if isinstance(result, Run):
            result.save(folder / str(future.key))
        else:
            write_text(folder / str(future.key), json.dumps(result))
