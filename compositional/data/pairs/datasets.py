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
from compositional.data.pairs import cogs
from compositional.data.pairs.amounts import Amounts
from compositional.data.pairs.pair import Pair
from compositional.data.pairs.reading import aligned, entries, tokens
from compositional.errors import InputError

_FEWEST = {"train": 10, "gen": 10}  # Sentences in the sets that are split further.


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
        return [_from_corpus(corpus, t, pattern, amounts) for pattern in corpus.gen for t in tasks]
    folder, found = arguments.path("data", data), []
    if not folder.is_dir():
        raise InputError(f"The data {folder} is not a folder.")
    if files := cogs.files(folder):
        if "sp" not in tasks:
            raise InputError(f"{folder} is in the COGS format, whose one task is sp.")
        sets, cases = cogs.read(files)
        return [replace(_clean("sp", folder.resolve().name, sets, files, amounts), cases=cases)]
    for pattern, path in _pattern_folders(folder).items():
        lacking = {name: _lacking(path, name) for name in tasks}
        if all(lacking.values()):
            raise InputError(" ".join(lacking.values()))
        for name, lack in lacking.items():
            if lack:
                say(f"{lack} That task is skipped.")
            else:
                found.append(_from_folder(path, name, pattern, amounts))
    return found


def _from_corpus(corpus: Corpus, task: str, pattern: str, amounts: Amounts) -> Dataset:
    sets = {"train": corpus.train, "dev": corpus.dev, "test": corpus.test}
    sets["gen"] = corpus.gen[pattern]
    for name, some in sets.items():
        _require(f"The {name} set of {pattern}", len(some), _FEWEST.get(name, 1))
    return _divide(task, pattern, {name: pairs(some, task) for name, some in sets.items()}, amounts)


def pairs(sentences: list[Sentence], task: str) -> list[Pair]:
    return [(s.english, s.japanese if task == "mt" else s.logical_form) for s in sentences]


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
    names = {name: pattern for pattern, name in folders.FOLDERS.items()}
    return {names.get(path.resolve().name.lower(), path.resolve().name): path for path in paths}


def _splits(files: dict[str, Path]) -> list[str]:
    return ["train", "test", "gen"] + ["dev"] * ("dev_en.txt" in files)


def _lacking(folder: Path, task: str) -> str:
    """Why the folder cannot serve the task, or nothing if it can."""
    files = entries(folder)
    if missing := [f"{split}_en.txt" for split in _splits(files) if f"{split}_en.txt" not in files]:
        raise InputError(f"{folder} lacks {' and '.join(missing)}.")
    needed = [f"{split}_{folders.TARGETS[task]}.txt" for split in _splits(files)]
    missing = [name for name in needed if name not in files]
    return f"{folder} lacks the targets for {task}: {', '.join(missing)}." if missing else ""


def _from_folder(folder: Path, task: str, pattern: str, amounts: Amounts) -> Dataset:
    files = entries(folder)
    sets = {}
    for split in _splits(files):
        source, target = files[f"{split}_en.txt"], files[f"{split}_{folders.TARGETS[task]}.txt"]
        sets[split] = [(tokens(source, a), tokens(target, b)) for a, b in aligned(source, target)]
    return _clean(task, pattern, sets, {name: files[f"{name}_en.txt"] for name in sets}, amounts)


def _clean(
    task: str, pattern: str, sets: dict[str, list[Pair]], files: dict[str, Path], amounts: Amounts
) -> Dataset:
    """Keep the sets apart, and make a validation set if there is none."""
    seen = {source for source, _ in sets["train"]}
    _require(files["train"], len(seen), _FEWEST["train"])
    words = {word for _, target in sets["train"] for word in target.split()}
    for split in list(sets)[1:]:
        fresh = [pair for pair in dict(sets[split]).items() if pair[0] not in seen]
        path = files[split]
        _require(path, len(fresh), _FEWEST.get(split, 1))
        if repeats := len(sets[split]) - len(fresh):
            say(f"{path}: left out {repeats} sentences that repeat, here or in another set.")
        if unseen := sum(not words.issuperset(target.split()) for _, target in fresh):
            say(
                f"{path}: {unseen} of {len(fresh)} sentences have a target word that training"
                " lacks, and will count as wrong."
            )
        seen.update(source for source, _ in fresh)
        sets[split] = _shuffled(fresh)  # A file may be sorted, and only its start is scored.
    if "dev" not in sets:
        distinct = _shuffled(list(dict(sets["train"]).items()))
        count = min(amounts.validated, len(distinct) // 10)
        held_out = dict(islice(_spare(distinct), count))
        sets["train"] = [pair for pair in sets["train"] if pair[0] not in held_out]
        sets["dev"] = list(held_out.items()) or distinct[:count]
        if not held_out:
            say(f"{files['train']}: each pair has a word of its own, so none is held out as dev.")
    return _divide(task, pattern, sets, amounts)


def _spare(distinct: list[Pair]) -> Iterator[Pair]:
    """Pairs that can all leave training, and take no word's last example with them."""

    def words(pair: Pair) -> set[tuple[int, str]]:
        return {(side, word) for side, text in enumerate(pair) for word in text.split()}

    examples = Counter(word for pair in distinct for word in words(pair))
    for pair in distinct:
        if all(examples[word] > 1 for word in words(pair)):
            examples.subtract(words(pair))
            yield pair


def _divide(task: str, pattern: str, sets: dict[str, list[Pair]], amounts: Amounts) -> Dataset:
    gen = sets.get("gen", [])
    half, most = len(gen) // 2, len(gen) * 6 // 10
    return Dataset(
        task,
        pattern,
        train=sets["train"],
        dev=sets["dev"][: amounts.validated],
        test=sets["test"][: amounts.evaluated],
        gen_train=gen[:half],
        gen_dev=gen[half:most][: amounts.validated],
        gen=gen[most:][: amounts.evaluated],
    )


def _require(path: Path | str, count: int, least: int) -> None:
    if count < least:
        raise InputError(
            f"{path} has {count} sentences that are distinct and in no other set. It needs {least}."
        )


def _shuffled(pairs: list[Pair]) -> list[Pair]:
    return random.Random(0).sample(pairs, len(pairs))
