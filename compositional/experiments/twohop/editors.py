"""The editors: each turns failures into the prompts that its method needs, and calls that method.

To add one, subclass `Editor`, write its `fit`, and give it a row in `EDITORS`, at the end.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import ClassVar, Literal

import pandas as pd

from compositional.core.checkpoints import Checkpoint
from compositional.data.chains.chain import Chain
from compositional.experiments.twohop import chain_of_thought, edit_prompts
from compositional.experiments.twohop.cases import Case
from compositional.methods import creme, creme_plus, lora, memit
from compositional.methods.common.layers import Cell, Layers
from compositional.methods.common.whitening import Whitening
from compositional.methods.memory_injection import Injection, inject
from compositional.methods.steering import directions
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter

Treatment = Edit | Injection
# What runs an editor: `repair`; `Study.repairs`, with one failure in each edit; or `Study.editors`.
Use = Literal["repair", "single", "joint"]


@dataclass(frozen=True, eq=False, repr=False)
class Job:
    """The failures for one edit, and its settings. It holds no test, so no editor can see one."""

    failures: Sequence[Case]
    layers: Layers
    prefixes: int = 1  # For CREME's averages.
    whitening: Whitening = field(default_factory=Whitening)
    injection: tuple[int, float] | None = None  # Memory injection's layer and scale.


@dataclass(frozen=True)
class Editor(ABC):
    label: str  # What a page calls it.
    _: KW_ONLY
    uses: tuple[Use, ...] = ("joint",)
    role: Literal["before", "repair", "variant", "control", "prompt"] = "repair"
    recorded_as: str = ""  # Its `method` in the tables, where that is not its key in `EDITORS`.

    changes_weights: ClassVar[bool] = True  # Then its edits are worth keeping in the cache.

    @abstractmethod
    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> Sequence[Treatment | None]:
        """What to do for each job, or None where a job lacks what this needs."""

    def whitened_cells(self, layers: Layers) -> list[Cell]:
        """The cells that it needs a job's whitening to have."""
        return []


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
        layers = job.layers.at(self.site, "last")
        return creme.Request(composed, guides, layers, self.site, direction=direction, after=after)


@dataclass(frozen=True, kw_only=True)
class CremePlus(Resumable):
    recipe: creme_plus.Recipe = field(default_factory=creme_plus.Recipe)
    paraphrases: tuple[int, ...] = edit_prompts.TRAINING_PARAPHRASES
    zero_shot: bool = True  # Also fit each paraphrase with no demonstrations.
    preserve_subject: bool = True  # Preserve what else is said of each subject.
    first_hop_weight: float = 0.2  # On leaving the failure's own first hop as it is.
    label_free: bool = False  # The guide names whatever the model says to the first hop.
    wrong_bridge: bool = False  # A control: the guide names a distractor's bridge.
    inject_answer: bool = False  # A control: move as far, but along the answer's direction.

    def fit_one(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit:
        chains = self._chains(prompter, job)
        return creme_plus.creme_plus(
            prompter.model,
            [self.targets(prompter, chain) for chain in chains],
            layers=job.layers,
            whitening=job.whitening,
            recipe=self.recipe,
            preserved=_subject_prompts(prompter, chains) if self.preserve_subject else [],
            checkpoint=checkpoint,
        )

    def whitened_cells(self, layers: Layers) -> list[Cell]:
        return [cell for at in self.recipe.positions for cell in self.recipe.cells(layers, at)]

    def targets(self, prompter: Prompter, chain: Chain) -> list[creme_plus.Target]:
        """Every prompt that this failure brings into an edit."""
        formats = [prompter, edit_prompts.zero_shot(prompter)] if self.zero_shot else [prompter]
        guides = edit_prompts.guided_prompts(
            prompter, chain, formats=formats, paraphrases=self.paraphrases
        )
        weight = len(formats) / len(guides)  # In each format, the paraphrases share a weight of 1.
        targets = [creme_plus.Target(prompt, guide, weight) for prompt, guide in guides.items()]
        if self.first_hop_weight and chain.steps[0].can_be_asked:
            first_hop = prompter.first_hop(chain)
            targets.append(creme_plus.Target(first_hop, first_hop, self.first_hop_weight))
        if not self.inject_answer:
            return targets
        answers = [prompter.words(each.prompt, each.prompt.expected[0]) for each in targets]
        pairs = zip(targets, directions(prompter.model, answers), strict=True)
        return [replace(target, direction=direction) for target, direction in pairs]

    def _chains(self, prompter: Prompter, job: Job) -> list[Chain]:
        if self.wrong_bridge:
            return [_with_wrong_bridge(case) for case in job.failures if case.distractors]
        chains = [case.chain for case in job.failures]
        return edit_prompts.self_labelled(prompter, chains) if self.label_free else chains


@dataclass(frozen=True, kw_only=True)
class Lora(Resumable):
    """It trains every MLP from the lowest layer that CREME+ edits to the highest."""

    recipe: lora.Recipe = field(default_factory=lora.Recipe)

    def fit_one(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit:
        chains = [case.chain for case in job.failures]
        located = job.layers.description + job.layers.mlp_out
        return lora.lora(
            prompter.model,
            [edit_prompts.training_examples(prompter, case) for case in job.failures],
            preserved=[*_subject_prompts(prompter, chains), *job.whitening.prompts],
            layers=range(min(located), max(located) + 1),
            recipe=self.recipe,
            checkpoint=checkpoint,
        )


@dataclass(frozen=True, kw_only=True)
class Memit(Resumable):
    """It edits the lower of the layers of CREME+'s first edit. All of them did no better."""

    recipe: memit.Recipe = field(default_factory=memit.Recipe)

    def fit_one(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit:
        facts = []
        for case in job.failures:
            essence = None
            if subject := case.chain.subject:
                essence = edit_prompts.in_sentence(prompter, edit_prompts.ESSENCE, subject)
            facts.append(memit.Fact(edit_prompts.training_examples(prompter, case), essence))
        return memit.memit(
            prompter.model,
            facts,
            cells=self.whitened_cells(job.layers),
            whitening=job.whitening,
            recipe=self.recipe,
            checkpoint=checkpoint,
        )

    def whitened_cells(self, layers: Layers) -> list[Cell]:
        position = "description" if layers.description else "last"
        located = layers.at("mlp_out", position)
        lower = located[: math.ceil(0.4 * len(located))]
        return [Cell("mlp_out", position, layer) for layer in lower]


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


def _subject_prompts(prompter: Prompter, chains: Sequence[Chain]) -> list[Prompt]:
    return [prompt for chain in chains for prompt in edit_prompts.subject_prompts(prompter, chain)]


def _with_wrong_bridge(case: Case) -> Chain:
    other = case.distractors[0].chain
    return replace(case.chain, bridge=other.bridge, second_hop_prompt=other.second_hop_prompt)


_FEW_SHOT_ONLY = CremePlus(
    "CREME+, few-shot only, subject not preserved",
    role="variant",
    recipe=creme_plus.Recipe(batch_size=50),
    zero_shot=False,
    preserve_subject=False,
)
_WHITENED_CREME = replace(
    _FEW_SHOT_ONLY,
    label="CREME, whitened and joint",
    recipe=replace(_FEW_SHOT_ONLY.recipe, positions=("last",), site="attn_out", match_stream=False),
    paraphrases=(0,),
    first_hop_weight=0,
)

# In the order of display.
EDITORS: dict[str, Editor] = {
    "unedited": Unedited("no edit", uses=("single",), role="before"),
    "creme_plus": CremePlus("CREME+", uses=("repair", "joint")),
    "creme": Creme("CREME", uses=("repair", "single", "joint")),
    "lora": Lora("LoRA fine-tuning", uses=("repair", "joint")),
    "memit": Memit("MEMIT", uses=("repair", "joint")),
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
    # Ablations, in steps from CREME to CREME+.
    "creme_whitened": _WHITENED_CREME,
    "creme_plus_v1": _FEW_SHOT_ONLY,
    "no_hold": CremePlus("CREME+, subject not preserved", role="variant", preserve_subject=False),
    # With no labels, and the controls for many failures at a time.
    "label_free": CremePlus("with its own bridges", role="variant", label_free=True),
    "wrong_bridge": CremePlus(
        "a wrong bridge",
        role="control",
        recipe=creme_plus.Recipe(positions=("description",)),
        wrong_bridge=True,
    ),
    "answer_injection": replace(
        _WHITENED_CREME, label="answer injection", role="control", inject_answer=True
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
