"""The paper's experiments. Each takes one trial, and gives its rows of a table."""

from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from compositional.data.grammar import corpus
from compositional.data.grammar.attachment import attachment
from compositional.data.grammar.lexicon import NOUNS, VERBS
from compositional.data.pairs.concepts import Concept, concepts
from compositional.data.pairs.datasets import language, pairs
from compositional.experiments.seq2seq.generalization import score_models
from compositional.experiments.seq2seq.runs import MODELS
from compositional.experiments.seq2seq.scrubbing import Scrubber, score_scrubbed
from compositional.experiments.seq2seq.tallies import item_rows, run_columns, tally
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.probes import classify
from compositional.methods.scrubbing import Encoded, Erasers
from compositional.models.seq2seq.decoding import decode
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import STAGES

BEAM = 5
_NOT_PROBED = -1  # The class of a token that is neither a noun nor a verb.


def accuracy(trial: Trial) -> pd.DataFrame:
    """Table 2."""
    return tally(score_models(trial.with_settings(mask_controls=()), trial.train()))


def scrubbing(trial: Trial, folder: Path | None = None) -> pd.DataFrame:
    """Figure 4. `folder` has concepts for data that is not ours."""
    erased = concepts(trial.data.pattern, folder, trial.settings)
    return tally(score_scrubbed(trial, trial.train(), [None, *erased]))


def stages(trial: Trial) -> pd.DataFrame:
    """Figures 5, 6, 8 and 9: a subnetwork is found, and scrubbed, at each stage of training."""
    gen_only = trial.with_settings(scrubbed={"gen": trial.settings.scrubbed["gen"]})
    every = _all_concepts(trial)
    central = [concept for concept in every if _is_central(concept)]
    others = [concept for concept in every if not _is_central(concept)]
    tables = []
    for stage in STAGES:
        run = trial.train(trial.model(stage))
        rows = [
            score_scrubbed(trial, run, [None]),
            score_scrubbed(gen_only, run, central, models=["subnetwork"]),
            score_scrubbed(gen_only, run, others, models=["subnetwork"], controls=["none"]),
        ]
        tables.append(pd.concat(rows).assign(stage=stage))
    return tally(pd.concat(tables))


def word_probe(trial: Trial) -> pd.DataFrame:
    """Table 3: whether a linear probe translates every noun and verb of a sentence."""
    run = trial.train()
    erased = [concept for concept in _all_concepts(trial) if is_whole(concept)]
    tables = []
    for model in MODELS:
        with run.acting_as(model):
            scrubber = Scrubber(run.model, trial.hardware)
            conditions: dict[str, Erasers | None] = {"none": None}
            conditions |= {concept.name: scrubber.erasers(concept.fitted) for concept in erased}
            for name, erasers in conditions.items():
                correct = _translate_words(run.model, erasers, sentences_of=erased[0])
                tables.append(item_rows(run, {"probe": correct}, model=model, concept=name))
    return tally(pd.concat(tables))


def hints(trial: Trial) -> pd.DataFrame:
    """Figure 7: the base model, trained with and without relative clauses on indirect objects."""
    hint_pairs = pairs(corpus.hints(language(trial.settings.sizes)), trial.data.task)
    with_hints = trial.with_data(train=trial.data.train + hint_pairs)
    erased = [None, *_all_concepts(trial)]
    tables = []
    for hinted, each in [(False, trial), (True, with_hints)]:
        rows = score_scrubbed(each, each.unmasked(each.model()), erased, models=["base"])
        tables.append(rows.assign(hinted=hinted))
    return tally(pd.concat(tables))


def weights(trial: Trial) -> pd.DataFrame:
    """Tables 4 and 5: the weights that the subnetwork keeps, by layer and block."""
    run = trial.train()
    rows = []
    for name, keep in run.mask.keep.items():
        side, number, *_, matrix, _ = name.split(".")  # As in encoder.1.block.up.weight.
        row = {
            "side": side,
            # The encoder is a list of sublayers, with two to each layer.
            "layer": int(number) // 2 if side == "encoder" else int(number),
            "block": "MLP" if matrix in ("up", "down") else "attention",
            "kept": int(keep.sum()),
            "total": keep.numel(),
        }
        rows.append(row)
    table = pd.DataFrame(rows).groupby(["side", "layer", "block"], as_index=False).sum()
    return table.assign(**run_columns(run))


def decoding(trial: Trial) -> pd.DataFrame:
    """A row for each held-out sentence: whether greedy decoding and beam search get it right, and
    where a wrong greedy output has the PP.
    """
    run = trial.train()
    sentences = {s.english: s for s in language(trial.settings.sizes).gen[run.pattern]}
    sources, targets = zip(*trial.data.gen[: trial.settings.decoded], strict=True)
    max_tokens = max(len(target.split()) for target in targets) + 5
    tables = []
    for model in MODELS:
        with run.acting_as(model):
            greedy = decode(run.model, sources, 1, max_tokens)
            beam = decode(run.model, sources, BEAM, max_tokens)
        rows = []
        for item, target in enumerate(targets):
            place = attachment(sentences[sources[item]], run.task, greedy[item])
            row = {
                "model": model,
                "item": item,
                "greedy": greedy[item] == target,
                "beam": beam[item] == target,
                "attachment": "correct" if greedy[item] == target else place,
            }
            rows.append(row)
        tables.append(pd.DataFrame(rows))
    return pd.concat(tables).assign(**run_columns(run))


def central_concepts(trial: Trial) -> list[Concept]:
    """The four that the central claim compares: each kind, whole and for the held-out PP."""
    return [concept for concept in _all_concepts(trial) if _is_central(concept)]


def is_whole(concept: Concept) -> bool:
    """Whether it is all of constituency or of dependency, and not the part that concerns a PP."""
    return "_" not in concept.name


def _is_central(concept: Concept) -> bool:
    return not concept.name.endswith(("_dobjmod", "_mod"))


def _all_concepts(trial: Trial) -> list[Concept]:
    return concepts(trial.data.pattern, None, trial.settings)


def _translate_words(
    model: Transformer, erasers: Erasers | None, *, sentences_of: Concept
) -> Tensor:
    """For each of the concept's held-out sentences, whether the probe gets all its words right."""
    fitted = sentences_of.fitted.sentences
    held_out = sentences_of.held_out.sentences
    x = Encoded(model, fitted).last_states(erasers)
    unseen = Encoded(model, held_out).last_states(erasers)
    classes = _translations(fitted)
    truth = _translations(held_out)
    probed = classes != _NOT_PROBED
    predicted = classify(x[probed], classes[probed], unseen=unseen)
    correct = (predicted == truth) | (truth == _NOT_PROBED)
    lengths = [len(sentence.split()) + 2 for sentence in held_out]
    return torch.stack([tokens.all() for tokens in correct.split(lengths)])


def _translations(sentences: list[str]) -> Tensor:
    """A number for the Japanese of each token, start and end included: [token]."""
    japanese: dict[str, str] = {}
    for verb in VERBS:
        japanese |= dict.fromkeys((verb.english, verb.past, verb.participle), verb.japanese)
    japanese |= {noun.english: noun.japanese for noun in NOUNS}
    numbers = {word: number for number, word in enumerate(japanese.values())}
    tokens = [token for sentence in sentences for token in ["<s>", *sentence.split(), "</s>"]]
    return torch.tensor([numbers[japanese[t]] if t in japanese else _NOT_PROBED for t in tokens])
