"""The paper's Table 3: does erasing syntax leave the words themselves readable?"""

import pandas as pd
import torch
from torch import Tensor

from compositional.data.grammar.lexicon import NOUNS, VERBS, word_class
from compositional.data.pairs.concepts import Concept, concepts
from compositional.data.pairs.labels import labelled
from compositional.experiments.seq2seq.runs import MODELS
from compositional.experiments.seq2seq.scrubbing import Scrubber
from compositional.experiments.seq2seq.tallies import (
    item_rows,
    tally,
)
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.probes import classify
from compositional.methods.scrubbing import Encoded, Erasers
from compositional.models.seq2seq.transformer import Transformer

_NOT_PROBED = -1  # The class of a token that is neither a noun nor a verb.


def word_probe(trial: Trial) -> pd.DataFrame:
    """Table 3: whether a linear probe translates every noun and verb of a sentence.

    The positive control erases which verb a token is, which the probe must notice.
    """
    run = trial.train()
    every = concepts(trial.data.pattern, None, trial.settings)
    whole = [concept for concept in every if "_" not in concept.name]
    sentences = whole[0].fitted.sentences
    verbs = [[word_class(word) == "verb" and word for word in line.split()] for line in sentences]
    erased = {concept.name: concept.fitted for concept in whole}
    erased["verbs"] = labelled(sentences, verbs)
    tables = []
    for model in MODELS:
        with run.acting_as(model):
            scrubber = Scrubber(run.model, trial.hardware)
            conditions: dict[str, Erasers | None] = {"none": None}
            conditions |= {name: scrubber.erasers(labels) for name, labels in erased.items()}
            for name, erasers in conditions.items():
                correct = _translate_words(run.model, erasers, sentences_of=whole[0])
                tables.append(item_rows(run, {"probe": correct}, model=model, concept=name))
    return tally(pd.concat(tables))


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
