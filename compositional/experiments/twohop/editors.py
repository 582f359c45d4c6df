"""The `Editor`, with CREME, CREME+ and their controls. `baselines` has the rest.

To add one, write its `fit`, and name it in `ALONE` here, or in one of `line_ups`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from compositional.core.checkpoints import Checkpoint
from compositional.data.chains.chain import NO_ENTITY, Chain, Entity, Relation
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.edit_scores import Treatment
from compositional.experiments.twohop.formats import bare
from compositional.experiments.twohop.label_free import self_labelled
from compositional.methods.common.layers import Cell, Layers
from compositional.methods.common.whitening import Whitening
from compositional.methods.creme import PREFIXES, Request, creme
from compositional.methods.creme_plus import Recipe, Target, creme_plus
from compositional.methods.memory_injection import Injection, inject
from compositional.methods.steering import directions
from compositional.models.pretrained.edit import UNEDITED, Edit
from compositional.models.pretrained.encoding import Prompt
from compositional.models.pretrained.prompts import Prompter

WORDINGS = (0, 2)  # Those that an edit may be fitted on. Wording 1 is kept for the tests.
# What a held prompt says of an edited subject. No test asks any of these.
HELD = ("the history of {}", "the best thing about {}", "the official name of {}")
HELD_IN_PROSE = ("Note: {} is a", "Yesterday I read about {} and")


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
    role: str = "repair"  # Or "variant", "control" or "before".

    changes_weights: ClassVar[bool] = True  # Then its edits are worth keeping in the cache.

    @abstractmethod
    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> Sequence[Treatment | None]:
        """What to do for each job, or None where a job lacks what this needs."""

    def whitened(self, layers: Layers) -> list[Cell]:
        """The cells that it needs a job's whitening to have."""
        return []


@dataclass(frozen=True)
class Resumable(Editor):
    """One whose fits are long. Each is cached alone, and goes on from a checkpoint."""

    @abstractmethod
    def edit(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit: ...

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Edit]:
        return [self.edit(prompter, job, None) for job in jobs]


@dataclass(frozen=True)
class Unedited(Editor):
    changes_weights = False

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Edit]:
        return [UNEDITED] * len(jobs)


@dataclass(frozen=True, kw_only=True)
class Creme(Editor):
    """As released. A job's failures are edited in turn, each on the model that the last left."""

    site: str = "attn_out"
    wrong_bridge: bool = False  # A control: the guide is a rival's.
    planted: bool = False  # A control: move as far, but along the answer's direction.

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Edit | None]:
        usable = {
            j: [c for c in j.failures if c.distractors or not self.wrong_bridge] for j in jobs
        }
        edits = {job: UNEDITED for job in jobs if usable[job]}
        for turn in range(max(map(len, usable.values()), default=0)):
            due = [job for job in jobs if turn < len(usable[job])]  # These share their passes.
            requests = [self._request(prompter, j, usable[j][turn], edits[j]) for j in due]
            for job, edit in zip(due, creme(prompter.model, requests), strict=True):
                edits[job] += edit
        return [edits.get(job) for job in jobs]

    def _request(self, prompter: Prompter, job: Job, case: Case, after: Edit) -> Request:
        source = case.distractors[0] if self.wrong_bridge else case
        composed = [prompter.composed(case.chain, prefix=p) for p in PREFIXES[: job.prefixes]]
        guides = [prompter.guide(source.chain, prefix=p) for p in PREFIXES[: job.prefixes]]
        along = None
        if self.planted:
            [along] = directions(prompter.model, [prompter.words(composed[0], case.answer)])
        return Request(composed, guides, job.layers.at(self.site, "last"), self.site, along, after)


@dataclass(frozen=True, kw_only=True)
class CremePlus(Resumable):
    recipe: Recipe = field(default_factory=Recipe)
    wordings: tuple[int, ...] = WORDINGS
    bare: bool = True  # Also fit each wording with no demonstrations.
    hold: bool = True  # Spare what else is said of each subject.
    anchor: float = 0.2  # The weight on leaving the failure's own first hop as it is.
    label_free: bool = False  # The guide names whatever the model says to the first hop.
    wrong_bridge: bool = False  # A control: it names a rival's bridge.
    planted: bool = False  # A control: move as far, but along the answer's direction.

    def edit(self, prompter: Prompter, job: Job, checkpoint: Checkpoint | None) -> Edit:
        chains = self._chains(prompter, job)
        failures = [self.targets(prompter, chain) for chain in chains]
        spared = [prompt for chain in chains for prompt in held(prompter, chain) if self.hold]
        given = (job.layers, job.whitening, self.recipe, spared, checkpoint)
        return creme_plus(prompter.model, failures, *given)

    def whitened(self, layers: Layers) -> list[Cell]:
        return self.recipe.cells(layers)

    def targets(self, prompter: Prompter, chain: Chain) -> list[Target]:
        """Every prompt that this failure brings into an edit."""
        writers = (prompter, bare(prompter)) if self.bare else (prompter,)
        # A bare prompt too aims at the guide after the demonstrations, which answers at once.
        worded = {
            writer.composed(chain, wording): prompter.guide(chain, wording)
            for writer in writers
            for wording in self.wordings
        }
        weight = len(writers) / len(worded)
        found = [Target(prompt, guide, weight) for prompt, guide in worded.items()]
        if self.anchor and chain.steps[0].can_be_asked:
            found.append(Target(prompter.first_hop(chain), prompter.first_hop(chain), self.anchor))
        if not self.planted:
            return found
        answers = [prompter.words(each.prompt, each.prompt.expected[0]) for each in found]
        along = directions(prompter.model, answers)
        return [replace(each, along=unit) for each, unit in zip(found, along, strict=True)]

    def _chains(self, prompter: Prompter, job: Job) -> list[Chain]:
        if self.wrong_bridge:
            misled = (
                (case.chain, case.distractors[0].chain) for case in job.failures if case.distractors
            )
            return [
                replace(chain, bridge=rival.bridge, second_hop_prompt=rival.second_hop_prompt)
                for chain, rival in misled
            ]
        chains = [case.chain for case in job.failures]
        return self_labelled(prompter, chains) if self.label_free else chains


def held(prompter: Prompter, chain: Chain) -> list[Prompt]:
    """Prompts that name the chain's subject in other relations. The description is that name."""
    if not chain.subject:
        return []
    writers = (prompter, bare(prompter))
    found = [
        writers[at % 2].hop(about(chain.subject, Relation(phrase, (phrase,))), 0)
        for at, phrase in enumerate(HELD)
    ]
    return found + [in_prose(prompter, frame, chain.subject) for frame in HELD_IN_PROSE]


def about(subject: str, relation: Relation, answer: Entity = NO_ENTITY) -> Chain:
    """A chain whose first hop asks one fact."""
    return Chain(subject, relation, answer, relation)


def in_prose(prompter: Prompter, frame: str, subject: str) -> Prompt:
    """Plain text with the subject in the frame's slot."""
    writer, (before, after) = bare(prompter), frame.split("{}")
    prompt = writer.typed(before + subject + after)
    end = len(before + subject) - 1
    at = max(n for n, (start, stop) in enumerate(writer.spans(prompt)) if start <= end and stop)
    return replace(prompt, subject=at, description=at)


@dataclass(frozen=True)
class MemoryInjection(Editor):
    """It holds one bridge, and stays on for every test, as an edit does."""

    changes_weights = False

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Injection | None]:
        def injection(job: Job) -> Injection | None:
            if job.injection is None or len(job.failures) > 1:
                return None
            [case] = job.failures
            bridge = prompter.words(prompter.composed(case.chain), case.bridge)
            return inject(prompter.model, bridge, *job.injection)

        return list(map(injection, jobs))


NO_EDIT = Unedited("no edit", "before")
CREME = Creme("CREME")
CREME_PLUS = CremePlus("CREME+")

# For one failure at a time, by the names in the tables, in the order of display.
ALONE: dict[str, Editor] = {
    "unedited": NO_EDIT,
    "creme": CREME,
    "mlp_edit": Creme("the same, on the MLP", site="mlp_out"),
    "memory_injection": MemoryInjection("memory injection"),
    "wrong_bridge": Creme("a wrong bridge", "control", wrong_bridge=True),
    "answer_injection": Creme("the planted answer", "control", planted=True),
}
