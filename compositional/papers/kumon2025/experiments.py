"""The paper's experiments. Each takes one trial, and gives its rows of a table."""

import pandas as pd
import torch

from compositional.data.grammar import corpus
from compositional.data.grammar.attachment import attachment
from compositional.data.grammar.lexicon import NOUNS, VERBS
from compositional.data.pairs.concepts import Concept, concepts
from compositional.data.pairs.datasets import language, pairs
from compositional.experiments.seq2seq.generalization import scores
from compositional.experiments.seq2seq.runs import MODELS
from compositional.experiments.seq2seq.scrubbing import Scrubber, scrubbed
from compositional.experiments.seq2seq.settings import Settings
from compositional.experiments.seq2seq.tallies import item_rows, tally
from compositional.experiments.seq2seq.trials import Trial
from compositional.methods.probes import classify
from compositional.methods.scrubbing import Encoded, Erasers
from compositional.models.seq2seq.decoding import decode
from compositional.models.seq2seq.transformer import Transformer
from compositional.models.training import STAGES

BEAM = 5
_FORMS = [(form, v.japanese) for v in VERBS for form in (v.english, v.past, v.participle)]
_JAPANESE = dict(_FORMS) | {noun.english: noun.japanese for noun in NOUNS}
_CLASSES = {word: index for index, word in enumerate(_JAPANESE.values())}


def accuracy(trial: Trial) -> pd.DataFrame:
    """Table 2."""
    return tally(scores(trial.with_settings(mask_controls=()), trial.run()))


def scrubbing(trial: Trial, folder: str | None = None) -> pd.DataFrame:
    """Figure 4. `folder` has concepts for data that is not ours."""
    erased = concepts(trial.data.pattern, folder, trial.settings)
    return tally(scrubbed(trial, trial.run(), [None, *erased]))


def stages(trial: Trial) -> pd.DataFrame:
    """Figures 5, 6, 8 and 9: a subnetwork is found, and scrubbed, at each stage of training."""
    held_out = trial.with_settings(scrubbed={"gen": trial.settings.scrubbed["gen"]})
    tables = []
    for stage in STAGES:
        run = trial.run(trial.model(stage))
        intact = scrubbed(trial, run, [None])
        erased = scrubbed(
            held_out,
            run,
            central_concepts(trial.data.pattern, trial.settings),
            models=["subnetwork"],
        )
        others = [each for each in _concepts(trial) if each.name not in set(erased["concept"])]
        rest = scrubbed(held_out, run, others, ["none"], ["subnetwork"])
        tables.append(pd.concat([intact, erased, rest]).assign(stage=stage))
    return tally(pd.concat(tables))


def words(trial: Trial) -> pd.DataFrame:
    """Table 3: whether a linear probe translates every noun and verb of a sentence."""
    run, items = trial.run(), []
    whole = [each for each in _concepts(trial) if "_" not in each.name]
    for name in MODELS:
        with run.acting_as(name):
            scrubber = Scrubber(run.model, trial.hardware)
            conditions = {"none": None} | {c.name: scrubber.erasers(c.fitted) for c in whole}
            for concept, erasers in conditions.items():
                right = _translate_words(run.model, whole[0], erasers)
                items.append(item_rows(run, {"probe": right}, model=name, concept=concept))
    return tally(pd.concat(items))


def hints(trial: Trial) -> pd.DataFrame:
    """Figure 7: the base model, trained with and without relative clauses on indirect objects."""
    extra = pairs(corpus.hints(language(trial.settings.sizes)), trial.data.task)
    tables = []
    for hinted, each in {
        False: trial,
        True: trial.with_data(train=trial.data.train + extra),
    }.items():
        rows = scrubbed(
            each, each.unmasked(each.model()), [None, *_concepts(each)], models=["base"]
        )
        tables.append(rows.assign(hinted=hinted))
    return tally(pd.concat(tables))


def weights(trial: Trial) -> pd.DataFrame:
    """Tables 4 and 5: the weights that the subnetwork keeps, by layer and block."""
    run, rows = trial.run(), []
    for name, keep in run.mask.keep.items():
        side, number, *_, matrix, _ = name.split(".")
        layer = int(number) // 2 if side == "encoder" else int(number)  # Two sublayers to each.
        block = "MLP" if matrix in ("up", "down") else "attention"
        rows.append((side, layer, block, int(keep.sum()), keep.numel()))
    table = pd.DataFrame(rows, columns=["side", "layer", "block", "kept", "total"])
    table = table.groupby(["side", "layer", "block"], as_index=False).sum()
    return table.assign(task=run.task, pattern=run.pattern, seed=run.seed)


def decoding(trial: Trial) -> pd.DataFrame:
    """A row for each held-out sentence: whether greedy decoding and beam search get it right, and
    where a wrong greedy output has the PP.
    """
    run, tables = trial.run(), []
    sentences = {s.english: s for s in language(trial.settings.sizes).gen[run.pattern]}
    sources, targets = zip(*trial.data.gen[: trial.settings.decoded], strict=True)
    limit = max(len(target.split()) for target in targets) + 5
    for name in MODELS:
        with run.acting_as(name):
            greedy, beam = (decode(run.model, sources, width, limit) for width in (1, BEAM))
        rows = pd.DataFrame({"model": name, "item": range(len(sources)), "target": targets})
        rows["greedy"], rows["beam"] = rows["target"] == greedy, rows["target"] == beam
        places = [
            attachment(sentences[s], run.task, o) for s, o in zip(sources, greedy, strict=True)
        ]
        rows["attachment"] = pd.Series(places).mask(rows["greedy"], "correct")
        tables.append(rows.drop(columns="target"))
    return pd.concat(tables).assign(task=run.task, pattern=run.pattern, seed=run.seed)


def central_concepts(pattern: str, settings: Settings) -> list[Concept]:
    """The four that the central claim compares: each kind, whole and for the held-out PP."""
    every = concepts(pattern, None, settings)
    return [each for each in every if not each.name.endswith(("_dobjmod", "_mod"))]


def _concepts(trial: Trial) -> list[Concept]:
    return concepts(trial.data.pattern, None, trial.settings)


def _translate_words(model: Transformer, concept: Concept, erasers: Erasers | None) -> torch.Tensor:
    def read(sentences: list[str]) -> tuple[torch.Tensor, torch.Tensor]:
        *_, states = Encoded(model, sentences).states(erasers)
        tokens = [word for line in sentences for word in ["", *line.split(), ""]]
        return states, torch.tensor([_CLASSES.get(_JAPANESE.get(w, ""), -1) for w in tokens])

    x, classes = read(concept.fitted.sentences)
    unseen, truth = read(concept.held_out.sentences)
    right = (classify(x[classes >= 0], classes[classes >= 0], unseen) == truth) | (truth < 0)
    lengths = [len(line.split()) + 2 for line in concept.held_out.sentences]
    return torch.stack([own.all() for own in right.split(lengths)])
