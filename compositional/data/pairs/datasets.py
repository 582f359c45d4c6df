"""The pairs for one task and pattern, from our language or from a folder."""

import functools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from compositional.core import arguments
from compositional.core.progress import say
from compositional.data.grammar import folders
from compositional.data.grammar.corpus import Corpus, Sizes, generate
from compositional.data.grammar.sentence import Sentence
from compositional.data.pairs import Pair, cogs
from compositional.data.pairs.reading import aligned, entries, tokens
from compositional.errors import InputError

Splits = dict[str, list[Pair]]  # By name: train, dev, test and gen.

_FEWEST = {"train": 10, "gen": 10}  # Sentences in the sets that are split further.


@dataclass(frozen=True, kw_only=True)
class Amounts:
    """How many sentences of each set an experiment takes. Each count is a cap."""

    sizes: Sizes  # Of the language's sets, where no data is given.
    validated: int  # Of each validation set, which the stopping rule reads.
    evaluated: int  # Of the test and generalization sets, which are scored.
    fitted: int  # Of a concept, which its erasers are fitted on.
    probed: int  # Further ones of a concept, on which the erasure is checked.


@dataclass(frozen=True, repr=False)
class Dataset:
    """No source is in two of these sets. The last three are parts of the generalization set."""

    task: str
    pattern: str
    train: list[Pair]
    dev: list[Pair]
    test: list[Pair]
    gen_train: list[Pair]  # 50%: trains masks.
    gen_dev: list[Pair]  # 10%: stops them.
    gen: list[Pair]  # 40%: is scored.
    cases: dict[str, str] = field(default_factory=dict)  # By source, where the data names them.


@functools.lru_cache(maxsize=1)
def language(sizes: Sizes) -> Corpus:
    """Our language. As in the paper, every seed of a model sees the same sentences."""
    return generate(sizes, seed=0)


def datasets(task: str | None, data: str | Path | Corpus | None, amounts: Amounts) -> list[Dataset]:
    """A data set for each pattern and task. With no task, every task that has targets."""
    tasks = list(folders.TARGETS)
    if not isinstance(task, str | None) or task:
        tasks = [arguments.choice("task", task, tasks)]
    if data is None or isinstance(data, Corpus):
        corpus = data or language(amounts.sizes)
        return [
            _from_corpus(corpus, amounts, task=name, pattern=pattern)
            for pattern in corpus.gen
            for name in tasks
        ]
    folder = arguments.path("data", data)
    if not folder.is_dir():
        raise InputError(f"The data {folder} is not a folder.")
    if files := cogs.files(folder):
        if "sp" not in tasks:
            raise InputError(f"{folder} is in the COGS format, whose one task is sp.")
        sets, cases = cogs.read(files)
        sets = _separated(sets, files, amounts)
        dataset = _dataset(sets, amounts, task="sp", pattern=folder.resolve().name)
        return [replace(dataset, cases=cases)]
    return [
        _from_folder(path, amounts, task=name, pattern=pattern)
        for pattern, path in _pattern_folders(folder).items()
        for name in _tasks_with_targets(path, tasks)
    ]


def pairs(sentences: list[Sentence], task: str) -> list[Pair]:
    return [(s.english, s.japanese if task == "mt" else s.logical_form) for s in sentences]


def _from_corpus(corpus: Corpus, amounts: Amounts, *, task: str, pattern: str) -> Dataset:
    gen = corpus.gen[pattern]
    splits = {"train": corpus.train, "dev": corpus.dev, "test": corpus.test, "gen": gen}
    sets = {}
    for split, sentences in splits.items():
        _require(f"The {split} set of {pattern}", len(sentences), _FEWEST.get(split, 1))
        sets[split] = pairs(sentences, task)
    return _dataset(sets, amounts, task=task, pattern=pattern)


def _pattern_folders(folder: Path) -> dict[str, Path]:
    """The folder itself if it holds one pattern's files, or else those inside it that do."""
    paths = [folder]
    if "train_en.txt" not in entries(folder):
        paths = [p for p in entries(folder).values() if p.is_dir() and "train_en.txt" in entries(p)]
    if not paths:
        raise InputError(
            f"There is no train_en.txt in {folder}, or in a folder directly in it. Nor is there a"
            " train.tsv, for the COGS format."
        )
    patterns = {name: pattern for pattern, name in folders.FOLDERS.items()}
    by_name = {path.resolve().name: path for path in paths}
    return {patterns.get(name.lower(), name): path for name, path in by_name.items()}


def _splits(files: dict[str, Path]) -> list[str]:
    needed = ["train", "test", "gen"]
    return [*needed, "dev"] if "dev_en.txt" in files else needed


def _tasks_with_targets(folder: Path, tasks: list[str]) -> list[str]:
    """Those of the tasks that the folder has every file for. It must have those of one."""
    files = entries(folder)

    def missing(ending: str) -> list[str]:
        needed = [f"{split}_{ending}.txt" for split in _splits(files)]
        return [name for name in needed if name not in files]

    if missing("en"):
        raise InputError(f"{folder} lacks {' and '.join(missing('en'))}.")
    reasons = {}
    for task in tasks:
        if names := missing(folders.TARGETS[task]):
            reasons[task] = f"{folder} lacks the targets for {task}: {', '.join(names)}."
    if len(reasons) == len(tasks):
        raise InputError(" ".join(reasons.values()))
    for reason in reasons.values():
        say(f"{reason} That task is skipped.")
    return [task for task in tasks if task not in reasons]


def _from_folder(folder: Path, amounts: Amounts, *, task: str, pattern: str) -> Dataset:
    files = entries(folder)
    source_files = {split: files[f"{split}_en.txt"] for split in _splits(files)}
    sets = {}
    for split, source_file in source_files.items():
        target_file = files[f"{split}_{folders.TARGETS[task]}.txt"]
        sets[split] = [
            (tokens(source_file, source), tokens(target_file, target))
            for source, target in aligned(source_file, target_file)
        ]
    return _dataset(_separated(sets, source_files, amounts), amounts, task=task, pattern=pattern)


def _separated(sets: Splits, files: dict[str, Path], amounts: Amounts) -> Splits:
    """The sets with no source in two of them, and with a validation set if there was none."""
    train = sets["train"]
    seen = {source for source, _ in train}
    _require(files["train"], len(seen), _FEWEST["train"])
    trained_words = {word for _, target in train for word in target.split()}
    separated = {"train": train}
    for split, given in sets.items():
        if split == "train":
            continue
        path = files[split]
        fresh = [(source, target) for source, target in dict(given).items() if source not in seen]
        _require(path, len(fresh), _FEWEST.get(split, 1))
        if repeats := len(given) - len(fresh):
            say(f"{path}: skipped {repeats} sentences that repeat, here or in another set.")
        if unseen := sum(not trained_words.issuperset(target.split()) for _, target in fresh):
            say(
                f"{path}: {unseen} of {len(fresh)} sentences have a target word that training"
                " lacks, and will count as wrong."
            )
        seen.update(source for source, _ in fresh)
        separated[split] = _shuffled(fresh)  # A file may be sorted, and only its start is scored.
    if "dev" not in sets:
        separated["train"], separated["dev"] = _split_off_dev(train, files["train"], amounts)
    return separated


def _split_off_dev(
    train: list[Pair], path: Path, amounts: Amounts
) -> tuple[list[Pair], list[Pair]]:
    """The pairs that stay in training, and up to a tenth of them for validation."""
    distinct = _shuffled(list(dict(train).items()))
    count = min(amounts.validated, len(distinct) // 10)
    dev = list(islice(_removable(distinct), count))
    if not dev:
        say(f"{path}: each pair has a word of its own, so none is held out as dev.")
        return train, distinct[:count]
    held_out = {source for source, _ in dev}
    return [(source, target) for source, target in train if source not in held_out], dev


def _removable(distinct: list[Pair]) -> Iterator[Pair]:
    """Pairs that can all leave training, and take no word's last example with them."""

    def words(pair: Pair) -> set[tuple[int, str]]:
        return {(side, word) for side, text in enumerate(pair) for word in text.split()}

    examples = Counter(word for pair in distinct for word in words(pair))
    for pair in distinct:
        if all(examples[word] > 1 for word in words(pair)):
            examples.subtract(words(pair))
            yield pair


def _dataset(sets: Splits, amounts: Amounts, *, task: str, pattern: str) -> Dataset:
    gen = sets.get("gen", [])
    dev_start, scored_start = len(gen) // 2, len(gen) * 6 // 10
    return Dataset(
        task,
        pattern,
        train=sets["train"],
        dev=sets["dev"][: amounts.validated],
        test=sets["test"][: amounts.evaluated],
        gen_train=gen[:dev_start],
        gen_dev=gen[dev_start:scored_start][: amounts.validated],
        gen=gen[scored_start:][: amounts.evaluated],
    )


def _require(path: Path | str, count: int, least: int) -> None:
    if count < least:
        raise InputError(
            f"{path} has {count} sentences that are distinct and in no other set. It needs {least}."
        )


def _shuffled(pairs: list[Pair]) -> list[Pair]:
    return random.Random(0).sample(pairs, len(pairs))
