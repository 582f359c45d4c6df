"""Labelled sentences for concept scrubbing, from our language or from a folder."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.core import arguments
from compositional.core.progress import say
from compositional.data.grammar import folders
from compositional.data.grammar.corpus import Corpus
from compositional.data.grammar.labels import COLUMNS
from compositional.data.grammar.sentence import Sentence
from compositional.data.pairs.amounts import Amounts
from compositional.data.pairs.datasets import Dataset, language
from compositional.data.pairs.labels import Labelled
from compositional.data.pairs.reading import aligned, entries, label_rows, tokens
from compositional.errors import InputError

MIN_SENTENCES = 20


@dataclass(frozen=True, repr=False)
class Concept:
    """A concept's sentences: some to fit its erasers, and others to check them."""

    name: str
    fitted: Labelled
    held_out: Labelled

    def erased(self, control: str, seed: int) -> Labelled:
        """What its erasers are fitted on, under a control."""
        return self.fitted.under(control, seed)

    def probed(self) -> Labelled:
        """What those erasers should leave unreadable, on other sentences."""
        if self.fitted.erasure == "plain":
            return self.held_out
        beyond = replace(self.held_out, erasure=self.fitted.erasure).centred()
        return replace(self.held_out, labels=beyond)


def concepts(
    pattern: str,
    folder: str | Path | None,
    amounts: Amounts,
    erasure: str = "plain",
    sets: Sequence[Dataset] = (),
) -> list[Concept]:
    """The paper's eight concepts for the pattern, or those that the folder holds.

    A conditional eraser is never fitted on a sentence that is scored in one of these `sets`.
    """
    if folder is None:
        if pattern not in folders.FOLDERS:
            raise InputError(f"Our language has no concepts for the pattern {pattern!r}.")
        corpus = language(amounts.sizes)
        own = corpus.concepts[pattern] if erasure == "plain" else _alike(corpus, pattern, amounts)
        return from_sentences(own, pattern, amounts, erasure)
    scored = {text for data in sets if data.pattern == pattern for text, _ in data.test + data.gen}
    found = []
    for name, path in _concept_folders(arguments.path("concepts", folder), pattern).items():
        rows = _read(path)
        if erasure == "conditional" and (shared := len(scored.intersection(rows))):
            say(f"{path}: left out {shared:,} sentences that are scored.")
            rows = {text: own for text, own in rows.items() if text not in scored}
        found.append(_divide(name, rows, amounts, str(path), erasure))
    return found


def from_sentences(
    sentences: list[Sentence], pattern: str, amounts: Amounts, erasure: str = "plain"
) -> list[Concept]:
    """The paper's eight concepts for the pattern, labelled from these sentences' trees."""
    return [
        _divide(
            name, {s.english: _labels(s, name, erasure) for s in sentences}, amounts, name, erasure
        )
        for name in folders.concepts(pattern)
    ]


def _alike(corpus: Corpus, pattern: str, amounts: Amounts) -> list[Sentence]:
    """Like those that are scored: as many from training as from the half that trains masks."""
    gen = corpus.gen[pattern]
    count = min((amounts.fitted + amounts.probed) // 2, len(gen) // 2)
    return corpus.train[:count] + gen[:count]


def _labels(sentence: Sentence, name: str, erasure: str) -> Tensor:
    """The start and end tokens have none."""
    rows = F.pad(torch.tensor(sentence.labels(name)), (0, 0, 1, 1))
    if erasure == "conditional" and name.startswith("constituency"):
        # Word class alone says that a PP starts at a preposition, which leaves nothing to erase
        # there. So the word on the other side of that boundary is labelled too.
        starts = rows[:, 2 * COLUMNS["constituency"].index("PP0"), None]
        rows = torch.cat([rows, starts.roll(-1, 0)], 1)
    return rows


def _concept_folders(folder: Path, pattern: str) -> dict[str, Path]:
    if pattern in folders.FOLDERS:
        for other, name in folders.FOLDERS.items():
            if other != pattern and name in [part.lower() for part in folder.resolve().parts[-2:]]:
                raise InputError(f"{folder} has the concepts for {other}, not for {pattern}.")
    if folder.name.lower().startswith("leace_") and folder.is_dir():
        return {folder.name.lower().removeprefix("leace_"): folder}
    # Step down from the data's root, or from scrub/, to the pattern's own folder.
    for name in ("scrub", folders.FOLDERS.get(pattern, pattern).lower()):
        folder = entries(folder).get(name, folder)
    found = {
        name.removeprefix("leace_"): path
        for name, path in entries(folder).items()
        if name.startswith("leace_") and path.is_dir()
    }
    if not found:
        raise InputError(
            f"{folder} has no concepts for {pattern}. Expected folders such as leace_dependency,"
            f" there or in its subfolder {folders.FOLDERS.get(pattern, pattern)}."
        )
    return found


def _read(folder: Path) -> dict[str, Tensor]:
    """Each sentence's labels, from all of the concept's files. A repeated sentence counts once."""
    files = {str(path).lower(): path for path in sorted(folder.rglob("[!.]*"))}
    labelled: dict[str, Tensor] = {}
    columns = None
    for name, english in files.items():
        if not name.endswith("_en.txt"):
            continue
        labels = files.get(name.removesuffix("en.txt") + "label.txt")
        if labels is None:
            raise InputError(f"{english} has no file of labels beside it, ending in _label.txt.")
        for sentence, line in aligned(english, labels):
            text = tokens(english, sentence)
            rows = label_rows(labels, line, sentence)
            columns = columns or len(rows[0])
            if any(len(row) != columns for row in rows):
                raise InputError(f"{labels}, line {line.number}: each list needs {columns} values.")
            labelled[text] = torch.tensor(rows)
    return labelled


def _divide(
    name: str, labelled: dict[str, Tensor], amounts: Amounts, source: str, erasure: str
) -> Concept:
    if len(labelled) < MIN_SENTENCES:
        raise InputError(
            f"{source} has {len(labelled)} distinct sentences in files ending in _en.txt. A concept"
            f" needs {MIN_SENTENCES}."
        )
    order = random.Random(0).sample(list(labelled), len(labelled))
    cut = max(1, len(order) * amounts.probed // (amounts.probed + amounts.fitted))
    held_out, fitted = (
        Labelled(part, torch.cat([labelled[sentence] for sentence in part]).bool())
        for part in (order[:cut][: amounts.probed], order[cut:][: amounts.fitted])
    )
    if (fitted.labels == fitted.labels[0]).all():
        raise InputError(f"{source}: every token has the same labels, so nothing can be erased.")
    if erasure == "conditional":
        fitted = fitted.conditional(f"The labels of {source}")
    return Concept(name, fitted, held_out)
