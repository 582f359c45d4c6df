"""The editors: each turns failures into the prompts that its method needs, and calls that method.

To add one, subclass `Editor`, write its `fit`, and give it a row in `EDITORS`, at the end.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Literal

import pandas as pd

from compositional.core.checkpoints import Checkpoint
from compositional.data.chains.model_written import PROSE
from compositional.experiments.twohop import chain_of_thought, edit_training
from compositional.experiments.twohop.cases import Case, Known
from compositional.experiments.twohop.edit_prompts import writable
from compositional.experiments.twohop.edit_training import TARGETS, Schedule
from compositional.experiments.twohop.self_labelling import self_labelled
from compositional.methods import creme, distillation, lora
from compositional.methods.memory_injection import Injection, inject
from compositional.methods.steering import directions
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.prompts import Prompter

Treatment = Edit | Injection
# What runs an editor: `repair`; `Study.repairs`, with one failure in each edit; or `Study.editors`.
Use = Literal["repair", "single", "joint"]


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """The failures for one edit, and its settings. It holds no test, so no editor can see one."""

    failures: Sequence[Case]
    others: Sequence[Known] = ()  # Chains that the model has right, for a fit to preserve.
    layers: Mapping[str, Sequence[int]] = field(default_factory=dict)  # CREME's, by site.
    prefixes: int = 1  # For CREME's averages.
    injection: tuple[int, float] | None = None  # Memory injection's layer and scale.


@dataclass(frozen=True)
class Editor(ABC):
    label: str  # What a page calls it.
    _: KW_ONLY
    uses: tuple[Use, ...] = ("joint",)
    role: Literal["before", "repair", "variant", "control", "prompt"] = "repair"
    recorded_as: str = ""  # Its `method` in the tables, where that is not its key in `EDITORS`.

    changes_weights: ClassVar[bool] = True  # Then its edits are worth keeping in the cache.
    needs_layers: ClassVar[bool] = False  # Whether patching must locate them first.

    @abstractmethod
    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> Sequence[Treatment | None]:
        """What to do for each job, or None where a job lacks what this needs."""


class Resumable(Editor):
    """One whose fits are long. Each is cached alone, and goes on from a checkpoint."""

    @abstractmethod
    def fit_one(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit: ...

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Edit]:
        return [self.fit_one(prompter, job, checkpoint=None) for job in jobs]


class Unedited(Editor):
    changes_weights = False

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Edit]:
        return [UNEDITED] * len(jobs)


@dataclass(frozen=True, kw_only=True)
class Prompting(Unedited):
    """It leaves the model as it is, and asks in another way."""

    ask: Callable[[Prompter, Sequence[chain_of_thought.Question]], pd.DataFrame]


@dataclass(frozen=True, kw_only=True)
class Creme(Editor):
    """A job's failures are edited in turn, each on the model that the last left.

    The update is the release's. But its layers are chosen by patching, where the release fixes
    them, and below the `paper` scale k and v are averaged over fewer prefixes than its 22.
    """

    site: str = "attn_out"
    wrong_bridge: bool = False  # A control: the guide is a distractor's.
    inject_answer: bool = False  # A control: move as far, but along the answer's direction.

    needs_layers = True

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Edit | None]:
        queues = {job: [case for case in job.failures if self._can_edit(case)] for job in jobs}
        edits = {job: UNEDITED for job in jobs if queues[job]}
        for turn in range(max(map(len, queues.values()), default=0)):
            due = [job for job in jobs if turn < len(queues[job])]  # These share their passes.
            requests = [self._request(prompter, job, queues[job][turn], edits[job]) for job in due]
            for job, edit in zip(due, creme.creme(prompter.model, requests), strict=True):
                edits[job] += edit
        return [edits.get(job) for job in jobs]

    def _can_edit(self, case: Case) -> bool:
        return bool(case.distractors) or not self.wrong_bridge

    def _request(self, prompter: Prompter, job: Job, case: Case, after: Edit) -> creme.Request:
        guide_chain = case.distractors[0].chain if self.wrong_bridge else case.chain
        prefixes = creme.PREFIXES[: job.prefixes]
        composed = [prompter.composed(case.chain, prefix=prefix) for prefix in prefixes]
        guides = [prompter.guide(guide_chain, prefix=prefix) for prefix in prefixes]
        direction = None
        if self.inject_answer:
            [direction] = directions(prompter.model, [prompter.words(composed[0], case.answer)])
        layers = job.layers[self.site]
        return creme.Request(composed, guides, layers, self.site, direction=direction, after=after)


@dataclass(frozen=True, kw_only=True)
class Adapter(Resumable):
    """It trains a LoRA adapter by gradient, on the `targets` that each failure gives."""

    targets: str = "description as bridge"  # A key of `TARGETS`.
    schedule: Schedule = field(default_factory=Schedule)
    recipe: distillation.Recipe = field(default_factory=distillation.Recipe)
    label_free: bool = False  # The bridge and the answer are whatever the model says to each hop.

    def fit_one(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit:
        failures: Sequence[Known] = job.failures
        if self.label_free:
            chains = self_labelled(prompter, [failure.chain for failure in failures])
            failures = [Known(chain, chain.bridge.name, chain.answer.name) for chain in chains]
        if not failures:
            return UNEDITED
        batches = edit_training.batches(
            prompter,
            failures,
            others=job.others,
            targets=TARGETS[self.targets],
            schedule=self.schedule,
        )
        prose = writable(prompter, _passages()) or [prompter.guide(failures[0].chain).text]
        return distillation.distill(
            prompter.model, batches, prose=prose, recipe=self.recipe, checkpoint=checkpoint
        )


class MemoryInjection(Editor):
    """It holds one bridge, and stays on for every test, as an edit does."""

    changes_weights = False

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Injection | None]:
        return [self._injection(prompter, job) for job in jobs]

    def _injection(self, prompter: Prompter, job: Job) -> Injection | None:
        if job.injection is None or len(job.failures) > 1:
            return None
        [case] = job.failures
        layer, scale = job.injection
        bridge = prompter.words(prompter.composed(case.chain), case.bridge)
        return inject(prompter.model, bridge, layer=layer, scale=scale)


def _passages() -> list[str]:
    """Each passage of prose, then each from its second sentence on, and then from its third."""
    sentences = [re.split(r"(?<=\w\w\.) ", text) for text in PROSE["fit"]]
    return [" ".join(own[start:]) for start in range(3) for own in sentences if own[start:]]


_FINE_TUNING = Adapter(
    "LoRA fine-tuning",
    uses=("repair", "joint"),
    targets="answers",
    recipe=distillation.Recipe(
        adapter=lora.Recipe(rank=16, preconditioned=False, learning_rate=4e-3), state_weight=0
    ),
)

# In the order of display.
EDITORS: dict[str, Editor] = {
    "unedited": Unedited("no edit", uses=("single",), role="before"),
    "distill": Adapter("distillation", uses=("repair", "joint")),
    "creme": Creme("CREME", uses=("repair", "single", "joint")),
    "lora": _FINE_TUNING,
    # Baselines and controls for one failure at a time.
    "mlp_edit": Creme("the same, on the MLP", uses=("single",), site="mlp_out"),
    "memory_injection": MemoryInjection("memory injection", uses=("single",)),
    "single_wrong_bridge": Creme(
        "a wrong bridge",
        uses=("single",),
        role="control",
        recorded_as="wrong_bridge",
        wrong_bridge=True,
    ),
    "single_answer_injection": Creme(
        "answer injection",
        uses=("single",),
        role="control",
        recorded_as="answer_injection",
        inject_answer=True,
    ),
    # With no labels, and the control for many failures at a time.
    "label_free": Adapter("distillation, with no labels", role="variant", label_free=True),
    "answer_injection": replace(
        _FINE_TUNING,
        label="a planted answer",
        uses=("joint",),
        role="control",
        targets="planted answer",
    ),
    # Baselines that only prompt.
    "at_once": Prompting("asking at once", role="prompt", ask=chain_of_thought.at_once),
    "step_by_step": Prompting("step by step", role="prompt", ask=chain_of_thought.step_by_step),
    "in_turn": Prompting("the two hops in turn", role="prompt", ask=chain_of_thought.in_turn),
}


def editors_for(use: Use) -> dict[str, Editor]:
    """The editors of one use, by their `method` in its tables."""
    return {
        editor.recorded_as or name: editor for name, editor in EDITORS.items() if use in editor.uses
    }
