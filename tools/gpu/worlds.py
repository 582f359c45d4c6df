"""The world's models on a device: their own checks, and each method of Part I on them."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from compositional import load
from compositional.core.hardware import Hardware
from compositional.data.world import PEOPLE
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.edit_training import Schedule
from compositional.experiments.twohop.editors import EDITORS, Adapter, Job
from compositional.experiments.twohop.lens import make_lens
from compositional.experiments.twohop.names import LENSES
from compositional.experiments.world.checks import own_checks
from compositional.experiments.world.examiner import Examiner, examine
from compositional.methods import steering
from compositional.methods.back_patching import back_patch
from compositional.methods.knock_out import heads_of, knock_out
from compositional.methods.memory_injection import inject
from compositional.models.planted import Planted
from compositional.models.pretrained.prefix_tree import Changes
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask
from gpu.rows import Row

Results = dict[str, Tensor]


def checked(name: str, planted: Planted) -> Iterator[Row]:
    """The model's own checks, on the device that it is on."""
    checks = own_checks(examine(planted, name=name, seed=0), name)
    for check in checks.itertuples():
        yield Row(
            f"The {name} model: {check.check[0].lower()}{check.check[1:]}",
            value=check.estimate,
            unit=f"as a share of {check.n}",
            limit=check.most,
            least=check.least,
        )


def part_one(planted: Planted, hardware: Hardware) -> Results:
    """A change is measured by its effect, so that one which does nothing cannot pass."""
    model = load(
        planted.network, tokenizer=planted.tokenizer, device=hardware.device, dtype=hardware.dtype
    )
    prompter = Prompter(model, demonstrations=())
    world = planted.world
    examiner = Examiner(prompter, world, seed=0)
    paths = examiner.sample("trained", 12)
    chains = [world.chain(path) for path in paths]
    names = sorted({chain.bridge.name for chain in chains})
    states = examiner.states(paths)  # [layer, chain, width]

    # With another subject, the first chain is a failure for its guide to mend.
    others = [paths[0]._replace(subject=person) for person in PEOPLE]
    other = next(path for path in others if world.answer(path) != world.answer(paths[0]))
    chain = replace(chains[0], subject=other.subject)
    prompt, guide = prompter.composed(chain), prompter.guide(chain)
    bridge = prompter.words(prompt, chain.bridge.name)

    def effect(changes: Changes) -> Tensor:
        answers = [prompter.answer(prompt, name) for name in [*names, chain.answer.name]]
        queries = [Query(prompt.ids, answers), Query(prompt.ids, answers, changes)]
        before, after = ask(model, queries)
        return torch.tensor(after.log_probabilities) - torch.tensor(before.log_probabilities)

    found = {}
    for kind, label in LENSES.items():
        found[label[0].upper() + label[1:]] = make_lens(kind, model, names).scores(states[1], 1)

    [direction] = steering.directions(model, [bridge])
    steered = steering.steer(prompt, layer=0, strength=1.0, direction=direction)
    inverse = steering.inverse_gram(model)
    lowered = steering.lower_logits(model, prompt, layer=2, tokens=range(20), inverse=inverse)
    patches = model.patch(prompt.text, guide.text, chain.answer.name, window=2).table
    texts = (prompt.text, guide.text, chain.answer.name)
    head_patches = model.patch(*texts, sites="head_out").table
    estimates = model.attribute(*texts, exact=1).table
    [head_outputs] = model.activations(prompt.text, site="head_out")
    blocked = knock_out(heads_of(model, range(len(model.layers))), range(prompt.description + 1))
    copied_back = back_patch(model, states[2, 0], layer=0, position=prompt.description)
    swapped = examiner.swapped(paths, examiner.others(paths, pool=paths), layer=1)
    tokens = torch.tensor(planted.tokenizer.convert_tokens_to_ids(swapped))
    found |= {
        "Steering": effect((steered,)),
        "The release's intervention": effect((lowered,)),
        "Patching": torch.tensor(patches["gain"].tolist()),
        "Activations": head_outputs,
        "Attention weights": torch.tensor(model.attention(prompt.text).table["weight"].tolist()),
        # One head seldom brings the answer back, so its effect shows only in the logarithm.
        "Patching heads": torch.tensor(list(head_patches["after"] / head_patches["before"])).log(),
        "Attribution patching": torch.tensor(estimates["estimate"].tolist()),
        "Knock-out": effect(blocked),
        "Back-patching": effect((copied_back,)),
        # It gives words, so each is marked in a row as long as the vocabulary.
        "Interchange": torch.eye(len(planted.vocabulary))[tokens],
        "Memory injection": effect(inject(model, bridge, layer=1, scale=8).changes_for(prompt)),
    }

    case = Case(chain, chain.bridge.name, chain.answer.name, 0, "failure", (), sibling=None)
    job = Job([case], layers={"attn_out": (2, 3)})
    for name in ("creme", "distill", "lora"):
        editor = EDITORS[name]
        if isinstance(editor, Adapter):  # Over many steps, two devices' rounding would part them.
            editor = replace(editor, schedule=Schedule(epochs=1, fewest_steps=2))
        [edit] = editor.fit(prompter, [job])
        assert edit is not None
        found[EDITORS[name].label] = effect(edit.changes_for(prompt))
    return found
