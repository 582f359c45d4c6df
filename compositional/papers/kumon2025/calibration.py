"""Each eraser, on sentences where the right result is known, and on the held-out structure.

An eraser for "this noun has a PP" must spare sentences with no such PP. It must harm those with one
on the direct object, which every model was trained on and handles. What survives there, where no
shortcut is needed, is the yardstick for what survives on the held-out structure.
"""

from itertools import islice
from pathlib import Path

import pandas as pd

from compositional.core.progress import progress
from compositional.data.grammar.corpus import P_HELD_OUT
from compositional.data.grammar.folders import FOLDERS
from compositional.data.grammar.sampling import SINGLE_CLAUSES
from compositional.data.grammar.sentence import Sentence
from compositional.data.pairs.concepts import Concept, concepts, from_sentences
from compositional.data.pairs.datasets import Dataset
from compositional.data.pairs.pair import Pair
from compositional.experiments.seq2seq.runs import MODELS, Run
from compositional.experiments.seq2seq.scrubbing import Scrubber
from compositional.experiments.seq2seq.tallies import retained
from compositional.experiments.seq2seq.trials import Trial
from compositional.papers.kumon2025.authors import parsed
from compositional.papers.kumon2025.claims.judging import TO_LOSE


def calibrated(trial: Trial, authors: Path | None = None) -> pd.DataFrame:
    """Both erasers, on the base model and the subnetwork. `authors` is their data's folder."""
    run = trial.run()
    erased = conditional_concepts(trial) + _plain(trial, authors)
    return pd.concat(_measured(trial, run, name, name, erased) for name in MODELS)


def taught(trial: Trial) -> pd.DataFrame:
    """The second yardstick."""
    return _measured(trial, taught_run(trial), "base", "taught", conditional_concepts(trial))


def taught_run(trial: Trial) -> Run:
    """A model whose training had the sentences that train the mask."""
    told = trial.with_data(train=trial.data.train + trial.data.gen_train)
    return told.unmasked(told.model())


def splits(data: Dataset, counts: dict[str, int]) -> dict[str, list[Pair]]:
    """Test sentences of any kind, with no PP and with one, and those of the held-out structure."""
    test, count = list(parsed(data.test)), counts["test"]
    return {
        "test": data.test[:count],
        "no PP": [pair for sentence, pair in test if not sentence.pp_depth][:count],
        "dobj PP": [pair for sentence, pair in test if sentence.pp_depth][:count],
        "gen": data.gen[: counts["gen"]],
    }


def _measured(trial: Trial, run: Run, role: str, name: str, erased: list[Concept]) -> pd.DataFrame:
    scored = splits(trial.data, trial.settings.scrubbed)
    with run.acting_as(role):
        scrubber = Scrubber(run.model, trial.hardware)
        intact = scrubber.score(None, scored)
        nothing = dict.fromkeys(("erasure", "concept", "control"), "none")
        tables = [retained(run, intact, intact, model=name, **nothing)]
        if intact["gen"].double().mean() < TO_LOSE:
            erased = []
        for concept in progress(erased, f"{trial}: calibrating the {name}"):
            whole = "_" not in concept.name  # No sentence lacks it, so it cannot be calibrated.
            for control in ["none"] if whole else ["none", "matched"]:
                labels = concept.erased(control, trial.seed)
                condition = {"erasure": labels.erasure, "concept": concept.name}
                correct, erasers = scrubber.score(labels, scored), scrubber.erasers(labels)
                true = concept.fitted.labels
                tables.append(
                    retained(run, correct, intact, model=name, **condition, control=control).assign(
                        rank=max(erasers.ranks),
                        variance_removed=sum(erasers.removed) / len(erasers.removed),
                        labels_true=float((labels.labels & true).sum() / true.sum()),
                    )
                )
    return pd.concat(tables).assign(weights_kept=run.mask.kept if role == "subnetwork" else 1.0)


def conditional_concepts(trial: Trial) -> list[Concept]:
    """Fitted on as many sentences from training as from those that train the mask."""
    data, amounts = trial.data, trial.settings
    count = min((amounts.fitted + amounts.probed) // 2, len(data.gen_train))
    both = [s for some in (data.train, data.gen_train) for s, _ in islice(parsed(some), count)]
    every = from_sentences(both, data.pattern, amounts, "conditional")
    return [each for each in every if each.name.endswith(("objmod", "subjmod"))]


def _plain(trial: Trial, authors: Path | None) -> list[Concept]:
    """The paper's protocol. Where the authors' labels are missing, our parser labels single clauses
    of theirs, among which the held-out PP is as rare as in their files.
    """
    data, amounts = trial.data, trial.settings
    if authors is None or (authors / "scrub" / FOLDERS[data.pattern]).is_dir():
        every = concepts(data.pattern, authors, amounts)
    else:
        total = amounts.fitted + amounts.probed
        sentences: list[Sentence] = []
        for pairs, share in ((data.train, 1 - P_HELD_OUT), (data.gen_train, P_HELD_OUT)):
            single = (s for s, _ in parsed(pairs) if s.tree.frame in SINGLE_CLAUSES)
            sentences += islice(single, round(share * total))
        every = from_sentences(sentences, data.pattern, amounts)
    return [each for each in every if not each.name.endswith("_mod")]
