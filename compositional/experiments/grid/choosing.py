"""Which of the data sets and concepts a grid was asked for."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from compositional.core.progress import say
from compositional.data.grammar import folders
from compositional.data.pairs.concepts import Concept, concepts
from compositional.data.pairs.datasets import Dataset, datasets
from compositional.errors import InputError
from compositional.experiments.seq2seq.settings import Settings

MAX_SEEDS = 1_000


def words(options: Iterable[str] | None) -> list[str]:
    """An option may be repeated, or hold several values parted by commas."""
    parts = (part.strip().lower() for option in options or () for part in option.split(","))
    return list(dict.fromkeys(filter(None, parts)))


def seeds(asked: Sequence[str], settings: Settings) -> list[int]:
    if len(asked) > MAX_SEEDS or not all(w.isdecimal() and int(w[:11]) < 2**32 for w in asked):
        raise InputError(f"Give at most {MAX_SEEDS:,} seeds, each from 0 to {2**32 - 1}.")
    return list(dict.fromkeys(map(int, asked)) or range(settings.seeds))


def chosen(
    tasks: Sequence[str],
    patterns: Sequence[str],
    names: Sequence[str],
    data: Path | None,
    folder: Path | None,
    settings: Settings,
    erasure: str = "plain",
) -> tuple[list[Dataset], dict[str, list[Concept]]]:
    """The data sets, and each pattern's concepts. Where nothing is named, all are taken."""
    _check("task", tasks, folders.TARGETS)
    sets = datasets(tasks[0] if len(tasks) == 1 else None, data, settings)
    _check("pattern", patterns, [each.pattern.lower() for each in sets])
    sets = [each for each in sets if each.pattern.lower() in patterns or not patterns]
    found: dict[str, list[Concept]] = {each.pattern: [] for each in sets}
    if data and not folder:
        say("There is no --concepts folder for this data, so nothing is erased.")
    elif list(names) != ["none"]:
        found = {p: concepts(p, folder, settings, erasure, sets) for p in found}
    _check("concept", names, ["none", *(each.name for some in found.values() for each in some)])
    return sets, {p: [c for c in some if c.name in names or not names] for p, some in found.items()}


def _check(kind: str, asked: Sequence[str], known: Iterable[str]) -> None:
    known = dict.fromkeys(known)
    if unknown := [name for name in asked if name not in known]:
        raise InputError(f"There is no {kind} {unknown[0]!r}. Use {', '.join(known)}.")
