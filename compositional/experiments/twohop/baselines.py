"""The editors that learn each answer by gradient. They see the prompts that CREME+ sees."""

import math
from dataclasses import dataclass, field

from compositional.core.checkpoints import Checkpoint
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.editors import (
    HELD_IN_PROSE,
    WORDINGS,
    Job,
    Resumable,
    held,
    in_prose,
)
from compositional.experiments.twohop.formats import bare
from compositional.methods import lora, memit
from compositional.methods.common.layers import Cell, Layers
from compositional.methods.common.losses import Lesson
from compositional.models.pretrained.edit import Edit
from compositional.models.pretrained.prompts import Prompter


@dataclass(frozen=True, kw_only=True)
class Lora(Resumable):
    """It trains every MLP from the lowest layer that CREME+ edits to the highest."""

    recipe: lora.Recipe = field(default_factory=lora.Recipe)

    def edit(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit:
        failures = [lessons(prompter, case) for case in job.failures]
        spared = [prompt for case in job.failures for prompt in held(prompter, case.chain)]
        spared += job.whitening.prompts
        located = job.layers.description + job.layers.mlp_out
        layers = range(min(located), max(located) + 1)
        return lora.lora(prompter.model, failures, spared, layers, self.recipe, checkpoint)


@dataclass(frozen=True, kw_only=True)
class Memit(Resumable):
    """It edits the lower of the layers that CREME+ first does. All of them did no better."""

    recipe: memit.Recipe = field(default_factory=memit.Recipe)

    def edit(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit:
        facts = [
            memit.Fact(
                lessons(prompter, case),
                in_prose(prompter, HELD_IN_PROSE[0], subject) if subject else None,
            )
            for case in job.failures
            for subject in [case.chain.subject]
        ]
        cells = self.whitened(job.layers)
        return memit.memit(prompter.model, facts, cells, job.whitening, self.recipe, checkpoint)

    def whitened(self, layers: Layers) -> list[Cell]:
        position = "description" if layers.description else "last"
        located = layers.at("mlp_out", position)
        return [("mlp_out", position, layer) for layer in located[: math.ceil(0.4 * len(located))]]


def lessons(prompter: Prompter, case: Case) -> list[Lesson]:
    """The failure in each wording and format that may be fitted."""
    writers = {
        writer.composed(case.chain, wording): writer
        for writer in (prompter, bare(prompter))
        for wording in WORDINGS
    }
    return [
        Lesson(prompt, writer.answer(prompt, case.answer)) for prompt, writer in writers.items()
    ]
