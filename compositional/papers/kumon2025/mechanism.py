"""Every test of how a model handles pp-iobj, on the planted models and on the real ones.

Each test starts from plain sentences that the model gets right, and counts those on which it
finds `syntax`. A test is believed only if that count tells the planted models apart.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from io import StringIO
from itertools import islice

import pandas as pd
import torch

from compositional.core.cache import Result, cached
from compositional.core.checkpoints import Checkpoint
from compositional.core.files import Record
from compositional.core.progress import progress
from compositional.data.grammar.corpus import P_HELD_OUT
from compositional.data.grammar.lexicon import PREPOSITIONS
from compositional.data.grammar.sampling import SINGLE_CLAUSES
from compositional.data.pairs.concepts import Concept, from_sentences
from compositional.data.pairs.parsed import parsed
from compositional.experiments.seq2seq.runs import MODELS
from compositional.experiments.seq2seq.scrubbing import Scrubber
from compositional.experiments.seq2seq.tallies import run_columns
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods import seq2seq_interventions as interventions
from compositional.methods.seq2seq_interventions import Side
from compositional.models.seq2seq.evaluation import exact_match
from compositional.models.seq2seq.transformer import Transformer
from compositional.papers.kumon2025 import minimal_pairs
from compositional.papers.kumon2025.minimal_pairs import Choice, Item, at_fork, count_choosing
from compositional.papers.kumon2025.planted import MISREAD, planted

PLANTING = 400  # Items of each construction that the planted models are trained on, at most.
FOR_DIRECTIONS = 100  # Items whose mean states give an interchange its direction.
FITTED = 800  # Sentences that each eraser is fitted on.
SIDES: tuple[Side, ...] = ("encoder", "decoder")

ByConstruction = dict[str, list[Item]]


def mechanism(trial: Trial) -> pd.DataFrame:
    """A row for each model, construction and test. Two chapters read it, so it is cached."""

    def compute(_: Checkpoint) -> Result:
        return {}, {"csv": _every_test(trial).to_csv(index=False)}

    _, record = cached("mechanism", [trial], compute)
    return pd.read_csv(StringIO(record["csv"]))


def _every_test(trial: Trial) -> pd.DataFrame:
    writer = minimal_pairs.Writer(trial.data)
    training = writer.items(trial.data.gen_train, PLANTING)
    scored = writer.items(trial.data.gen, minimal_pairs.SCORED)
    concepts = _concepts(trial)

    def tests(name: str, model: Transformer) -> Iterator[Record]:
        test_accuracy = float(exact_match(model, trial.data.test[:500]).double().mean())
        about = {"model": name, "test_accuracy": test_accuracy}
        known = {own: minimal_pairs.right(model, items) for own, items in scored.items()}
        for construction, items in scored.items():
            rows = minimal_pairs.score(model, items)
            if name != "both":  # That model only checks the rule that reads the minimal pairs.
                rows += interchanges(model, known[construction], training[construction])
                rows += knock_outs(model, known[construction])
            yield from (about | {"construction": construction} | row for row in rows)
        if name != "both":
            yield from (about | row for row in erasures(trial, model, known, concepts))

    rows: list[Record] = []
    planting_items = [item for items in training.values() for item in items]
    for name in progress(list(MISREAD), f"{trial}: the planted models"):
        rows += tests(name, planted(trial, name, planting_items))
    run = trial.train()
    for name in MODELS:
        with run.acting_as(name):
            rows += tests(name, run.model)
    # A model that knows nothing gets no sentence right, so it is tried on them all.
    untrained = trial.untrained(like=run.model)
    for construction, items in scored.items():
        about = {"model": "untrained", "construction": construction}
        rows += [about | row for row in interchanges(untrained, items, training[construction])]
    return pd.DataFrame([run_columns(run) | row for row in rows])


def interchanges(model: Transformer, items: list[Item], others: list[Item]) -> list[Record]:
    """How often the PP moves to the theme, given the attachment of a sentence that has it there.

    The donor has other words. The directions are those of the `others`. Every layer of one side is
    changed at one token: in the encoder the first of the two nouns, whose position the PP does not
    move, and in the decoder the token before the fork.
    """
    items = [item for item in items if "moved" in item]
    others = [item for item in others if "moved" in item][:FOR_DIRECTIONS]
    if len(items) < 2 or not others:
        return []
    plain = [item["plain"] for item in items]
    prefixes = at_fork(model, plain)
    rows = []
    for side in SIDES:
        on_recipient = _states(model, others, "plain", side)
        on_theme = _states(model, others, "moved", side)
        directions = interventions.mean_difference(on_recipient, on_theme)
        donors = _states(model, items, "moved", side).roll(1, dims=1)
        tokens = _tokens(prefixes, items, side)
        with ExitStack() as changes:
            for layer, site in enumerate(interventions.sites(model, side)):
                change = interventions.interchanged(site, tokens, directions[layer], donors[layer])
                changes.enter_context(change)
            moved = count_choosing("shortcut", prefixes, plain)
        rows.append({"test": f"interchange, {side}", "n": len(items), "syntax": moved})
    return rows


def knock_outs(model: Transformer, items: list[Item]) -> list[Record]:
    """How often the choice at the fork is lost, when one side cannot attend to the preposition."""
    if not items:
        return []
    plain = [item["plain"] for item in items]
    prefixes = at_fork(model, plain)
    hidden = torch.zeros_like(prefixes.batch.source.tokens, dtype=torch.bool)
    hidden[prefixes.at_words([_preposition(choice) for choice in plain])] = True
    rows = []
    for side in SIDES:
        with interventions.knocked_out(model, side, hidden):
            lost = len(plain) - count_choosing("syntax", prefixes, plain)
        rows.append({"test": f"knock-out, {side}", "n": len(plain), "syntax": lost})
    return rows


def erasures(
    trial: Trial, model: Transformer, known: ByConstruction, concepts: Sequence[Concept]
) -> list[Record]:
    """How many right answers are lost, when the encoder cannot say that the recipient has a PP."""
    splits = {
        name: [item["plain"].pair for item in items] for name, items in known.items() if items
    }
    if not splits:
        return []
    scrubber = Scrubber(model, trial.hardware)
    rows = []
    for concept in concepts:
        kind, _, _ = concept.name.partition("_")
        test = f"{concept.fitted.erasure} erasure, {kind}"
        for name, correct in scrubber.score(concept.erased("none", trial.seed), splits).items():
            lost = int((~correct).sum())
            rows.append({"construction": name, "test": test, "n": len(correct), "syntax": lost})
    return rows


def _concepts(trial: Trial) -> list[Concept]:
    """iobj-mod of both kinds. For the paper's eraser it is as rare as in the authors' files."""
    amounts = replace(trial.settings, fitted=FITTED, probed=1)
    ordinary = (s for s, _ in parsed(trial.data.train) if s.tree.frame in SINGLE_CLAUSES)
    without = list(islice(ordinary, FITTED))
    held_out = [sentence for sentence, _ in islice(parsed(trial.data.gen_train), FITTED)]
    found = []
    for erasure, share in {"plain": P_HELD_OUT, "conditional": 0.5}.items():
        count = round(share * FITTED)
        sentences = held_out[:count] + without[: FITTED - count]
        every = from_sentences(sentences, "pp-iobj", amounts, erasure)
        found += [concept for concept in every if concept.name.endswith("iobjmod")]
    return found


def _states(model: Transformer, items: list[Item], change: str, side: Side) -> torch.Tensor:
    """[layer, item, width]"""
    prefixes = at_fork(model, [item[change] for item in items])
    return prefixes.states(interventions.sites(model, side), _tokens(prefixes, items, side))


def _tokens(prefixes: interventions.Prefixes, items: list[Item], side: Side) -> torch.Tensor:
    if side == "decoder":
        return prefixes.last
    # In one sentence of the two, the preposition comes straight after the first noun.
    earliest = [min(_preposition(item["plain"]), _preposition(item["moved"])) for item in items]
    return prefixes.at_words([at - 1 for at in earliest])


def _preposition(choice: Choice) -> int:
    return next(at for at, word in enumerate(choice.source.split()) if word in PREPOSITIONS)
