"""Does a model need its encoder to attach a PP? If not, a conditional eraser has nothing to take.

An eraser that harms nothing may be weak, or the model may not use what it erases. Cutting the PP
off from the rest of its sentence tells which. No state can then hold the attachment in any form,
linear or not, beyond what the words' places say. And places are what a conditional eraser spares.
"""

from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from compositional.data.grammar.sentence import Sentence
from compositional.data.pairs.pair import Pair
from compositional.experiments.seq2seq.runs import MODELS
from compositional.experiments.seq2seq.scrubbing import Scrubber
from compositional.experiments.seq2seq.tallies import retained
from compositional.experiments.seq2seq.trials import Trial
from compositional.models.seq2seq.batches import UNKNOWN, pack, pack_pairs
from compositional.models.seq2seq.transformer import Transformer
from compositional.papers.kumon2025.authors import parsed
from compositional.papers.kumon2025.calibration import conditional_concepts, taught_run

SENTENCES = 100  # Of each kind, at most.


def cuts(trial: Trial, taught: bool = False) -> pd.DataFrame:
    """What each change to the encoder costs, on validation sentences with a dobj PP and with none.

    The last change is the conditional eraser with one class for all words, which is free to take
    what a preposition says by being one.
    """
    run, dev = taught_run(trial) if taught else trial.run(), list(parsed(trial.data.dev))
    modified = [each for each in dev if each[0].pp_depth][:SENTENCES]
    sentences, pairs = [s for s, _ in modified], [pair for _, pair in modified]
    scored = {"no PP": [pair for s, pair in dev if not s.pp_depth][:SENTENCES], "dobj PP": pairs}
    known = [each for each in conditional_concepts(trial) if each.name.endswith("dobjmod")]
    tables = []
    for name, role in [("taught", "base")] if taught else zip(MODELS, MODELS, strict=True):
        with run.acting_as(role):
            scrubber = Scrubber(run.model, trial.hardware)
            intact = scrubber.score(None, scored)
            found = {
                (change, "none", "none"): {"dobj PP": right(run.model, pairs, states)}
                for change, states in changed(run.model, sentences).items()
            }
            for concept in known:
                pooled = replace(concept.fitted, classes={"": ""})  # Every word is then in "".
                for control in ("none", "matched"):
                    correct = scrubber.score(pooled.under(control, trial.seed), scored)
                    found["no word classes", concept.name, control] = correct
        tables += [
            retained(run, correct, intact, model=name, change=change, concept=of, control=control)
            for (change, of, control), correct in found.items()
        ]
    return pd.concat(tables)


@torch.no_grad()
def changed(model: Transformer, sentences: list[Sentence]) -> dict[str, Tensor]:
    """The encoder's last states under each change, for sentences with one chain of PPs.

    - "unmodified": the words before the PP have their states from the sentence without it.
    - "cut off": so they do, and no attention passes between the PP and the other words.
    """
    whole = pack([model.source.encode(s.english) for s in sentences], model.device)
    starts, ends = torch.tensor(list(map(_span, sentences)), device=model.device)[whole.sentences].T
    before = whole.positions < starts
    inside = ~before & (whole.positions <= ends)
    lengths = whole.sentences[~inside].bincount().tolist()
    bare = pack([ids.tolist() for ids in whole.tokens[~inside].split(lengths)], model.device)
    unaware = model.encode(bare)[before[~inside]]
    # Attention stays among the cells of one owner, so the PP is made an owner of its own.
    apart = replace(whole, owners=2 * whole.owners + inside[whole.cells])
    return {
        "unmodified": model.encode(whole).index_put((before,), unaware),
        "cut off": model.encode(apart).index_put((before,), unaware),
    }


@torch.no_grad()
def right(model: Transformer, pairs: list[Pair], states: Tensor) -> Tensor:
    """Exact match, when the decoder reads these states in place of the encoder's."""
    sources = [model.source.encode(source) for source, _ in pairs]
    batch = pack_pairs(sources, [model.target.encode(target) for _, target in pairs], model.device)
    written = model.decode(batch.target, batch.source, states).argmax(-1)
    missed = (written != batch.labels) | (batch.labels == UNKNOWN)
    return batch.target.sentences[missed].bincount(minlength=len(pairs)).cpu() == 0


def _span(sentence: Sentence) -> tuple[int, int]:
    """The outermost PP's first and last position. The start token has position 0."""
    first = min((p for p in sentence.phrases() if p.label == "PP"), key=lambda p: p.start)
    return first.start + 1, first.end + 1
