"""An `Editor` for each way to mend a failure, and for each control.

To add one, write its `fit`, and name it in a line-up at the end of this file.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from torch import Tensor

from compositional.twohop.data.chains import Chain
from compositional.twohop.editing.creme import PREFIXES, Request, creme
from compositional.twohop.editing.creme_plus import Recipe, Target, creme_plus
from compositional.twohop.editing.layers import Cell, Layers
from compositional.twohop.editing.whitening import inverse_moments
from compositional.twohop.experiments.cases import Case
from compositional.twohop.experiments.label_free import self_labelled
from compositional.twohop.methods.intervention import directions
from compositional.twohop.methods.memory_injection import Injection, inject
from compositional.twohop.model.edit import UNEDITED, Edit
from compositional.twohop.model.encoding import Prompt
from compositional.twohop.model.pretrained import Model
from compositional.twohop.model.prompts import Prompter

Treatment = Edit | Injection


@dataclass(frozen=True, eq=False, repr=False)
class Whitening:
    """The prompts that an edit should spare. Jobs share it, so that it is computed once."""

    prompts: Sequence[Prompt] = ()
    cells: Sequence[Cell] = ()

    def inverses(self, model: Model) -> dict[Cell, Tensor]:
        if not self._inverses:
            self._inverses.update(inverse_moments(model, self.prompts, self.cells))
        return self._inverses

    @functools.cached_property
    def _inverses(self) -> dict[Cell, Tensor]:
        return {}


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
        usable = {j: [c for c in j.failures if c.rivals or not self.wrong_bridge] for j in jobs}
        edits = {job: UNEDITED for job in jobs if usable[job]}
        for turn in range(max(map(len, usable.values()), default=0)):
            due = [job for job in jobs if turn < len(usable[job])]  # These share their passes.
            requests = [self._request(prompter, j, usable[j][turn], edits[j]) for j in due]
            for job, edit in zip(due, creme(prompter.model, requests), strict=True):
                edits[job] += edit
        return [edits.get(job) for job in jobs]

    def _request(self, prompter: Prompter, job: Job, case: Case, after: Edit) -> Request:
        source = case.rivals[0] if self.wrong_bridge else case
        composed = [prompter.composed(case.chain, prefix=p) for p in PREFIXES[: job.prefixes]]
        guides = [prompter.guide(source.chain, prefix=p) for p in PREFIXES[: job.prefixes]]
        along = None
        if self.planted:
            [along] = directions(prompter.model, [prompter.words(composed[0], case.answer)])
        return Request(composed, guides, job.layers.at(self.site, "last"), self.site, along, after)


@dataclass(frozen=True, kw_only=True)
class CremePlus(Editor):
    recipe: Recipe = field(default_factory=Recipe)
    wordings: tuple[int, ...] = (0, 2)  # Wording 1 is kept for the tests.
    anchor: float = 0.2  # The weight on leaving the failure's own first hop as it is.
    label_free: bool = False  # The guide names whatever the model says to the first hop.
    wrong_bridge: bool = False  # A control: it names a rival's bridge.
    planted: bool = False  # A control: move as far, but along the answer's direction.

    def fit(self, prompter: Prompter, jobs: Sequence[Job]) -> list[Edit]:
        model, edits = prompter.model, []
        for job in jobs:
            failures = [self.targets(prompter, chain) for chain in self._chains(prompter, job)]
            inverses = job.whitening.inverses(model)
            edits.append(creme_plus(model, failures, job.layers, inverses, self.recipe))
        return edits

    def whitened(self, layers: Layers) -> list[Cell]:
        return self.recipe.cells(layers)

    def targets(self, prompter: Prompter, chain: Chain) -> list[Target]:
        """Every prompt that this failure brings into an edit."""
        worded = {prompter.composed(chain, w): prompter.guide(chain, w) for w in self.wordings}
        found = [Target(prompt, guide, 1 / len(worded)) for prompt, guide in worded.items()]
        if self.anchor and chain.steps[0].can_be_asked:
            found.append(Target(prompter.first_hop(chain), prompter.first_hop(chain), self.anchor))
        if not self.planted:
            return found
        answers = [prompter.words(each.prompt, each.prompt.expected[0]) for each in found]
        along = directions(prompter.model, answers)
        return [replace(each, along=unit) for each, unit in zip(found, along, strict=True)]

    def _chains(self, prompter: Prompter, job: Job) -> list[Chain]:
        if self.wrong_bridge:
            misled = ((case.chain, case.rivals[0].chain) for case in job.failures if case.rivals)
            return [
                replace(chain, bridge=rival.bridge, second_hop_prompt=rival.second_hop_prompt)
                for chain, rival in misled
            ]
        chains = [case.chain for case in job.failures]
        return self_labelled(prompter, chains) if self.label_free else chains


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

# The line-ups, by the names in the tables, in the order of display. For one failure at a time:
ALONE: dict[str, Editor] = {
    "unedited": NO_EDIT,
    "creme": CREME,
    "mlp_edit": Creme("the same, on the MLP", site="mlp_out"),
    "memory_injection": MemoryInjection("memory injection"),
    "wrong_bridge": Creme("a wrong bridge", "control", wrong_bridge=True),
    "answer_injection": Creme("the answer alone", "control", planted=True),
}

_variant = functools.partial(CremePlus, role="variant")
_AT_THE_DESCRIPTION = Recipe(positions=("description",))
_WHITENED_CREME = _variant(
    "CREME, whitened and joint",
    recipe=Recipe(positions=("last",), site="attn_out", stream=False),
    wordings=(0,),
    anchor=0,
)
# For many failures in one adapter:
TOGETHER: dict[str, Editor] = {
    "creme": CREME,
    "creme_whitened": _WHITENED_CREME,
    "creme_plus": CREME_PLUS,
    "label_free": _variant("with its own bridges", label_free=True),
    "one_wording": _variant("with one wording", wordings=(0,)),
    "no_anchor": _variant("no first-hop anchor", anchor=0),
    "unwhitened": _variant("not whitened", recipe=Recipe(whitened=False)),
    "separate": _variant("not solved together", recipe=Recipe(joint=False)),
    "site_only": _variant("aimed at the MLP's output", recipe=Recipe(stream=False)),
    "description_only": _variant("at the description only", recipe=_AT_THE_DESCRIPTION),
    "last_only": _variant("at the last token only", recipe=Recipe(positions=("last",))),
    "wrong_bridge": CremePlus(
        "a wrong bridge", "control", recipe=_AT_THE_DESCRIPTION, wrong_bridge=True
    ),
    "answer_injection": replace(
        _WHITENED_CREME, label="the answer alone", role="control", planted=True
    ),
}
MAIN = ("creme", "creme_plus", "answer_injection")  # Those of them that chapter 5 computes.
