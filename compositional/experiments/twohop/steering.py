"""Push many successes away from their bridge, or toward another, each beside its control."""

import random
from collections.abc import Sequence
from itertools import product

import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional as F

from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.lenses import with_directions
from compositional.methods.steering import directions, inverse_gram, lower, push
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask


def intervene(
    prompter: Prompter, cases: Sequence[Case], layers: Sequence[int], doses: Sequence[float]
) -> pd.DataFrame:
    """A row for each case, arm, layer and dose, with and without the answer `projected` out.

    `treatment` and `control` are changes in the log-probability of the answer that the arm
    measures: the chain's own for "remove", and the other bridge's for "swap".
    """
    model, rows = prompter.model, []
    for case in (case for case in cases if len(case.distractors) == 2):
        prompt = prompter.composed(case.chain)
        bridges = [prompter.words(prompt, known.bridge) for known in (case, *case.distractors)]
        own, other, third = directions(model, bridges)
        arms = {
            "remove": (case.answer, -own, -other),
            "swap": (case.distractors[0].answer, other - own, third - own),
        }
        queries, intact = {}, {}
        for arm, (answer, *pair) in arms.items():
            answers = [prompter.answer(prompt, answer)]
            intact[arm] = Query(prompt.ids, answers)
            [measured] = directions(model, [prompter.words(prompt, answer)])
            for projected in (False, True):
                units = [
                    F.normalize(v - projected * (v @ measured) * measured, dim=0) for v in pair
                ]
                for layer in layers:
                    for dose in doses:
                        queries[arm, projected, layer, dose] = [
                            Query(prompt.ids, answers, (push(prompt, layer, dose, unit),))
                            for unit in units
                        ]
        ask(model, [*intact.values(), *(query for pair in queries.values() for query in pair)])
        for setting, both in queries.items():
            before = intact[setting[0]].log_probabilities[0]
            changes = [query.log_probabilities[0] - before for query in both]
            rows.append((case.chain.id, case.bridge_id, *setting, *changes))
    columns = ["chain", "bridge_id", "arm", "projected", "layer", "dose", "treatment", "control"]
    return pd.DataFrame(rows, columns=columns)


def intervene_as_released(
    prompter: Prompter, cases: Sequence[Case], layers: Sequence[int], seed: int
) -> pd.DataFrame:
    """A row for each case, prompt and layer, with the change in the answer's probability.

    The control lowers as many random tokens. Both arms get the same steps, with no push-back.
    """
    model, rows = prompter.model, []
    inverse = inverse_gram(model)
    for case in cases:
        rng = random.Random(f"{seed} {case.chain.id}")
        prompts = {"composed": prompter.composed(case.chain), "guide": prompter.guide(case.chain)}
        bridge = prompter.words(prompts["composed"], case.bridge)
        others = rng.sample(range(len(model.unembedding)), len(bridge))
        queries = {}
        for name, prompt in prompts.items():
            answers = [prompter.answer(prompt, case.answer)]
            for layer in layers:
                arms = [(lower(model, prompt, layer, ids, inverse),) for ids in (bridge, others)]
                queries[name, layer] = [Query(prompt.ids, answers, arm) for arm in ((), *arms)]
        ask(model, (query for three in queries.values() for query in three))
        for setting, three in queries.items():
            before, *after = torch.tensor([q.log_probabilities[0] for q in three]).exp().tolist()
            rows.append((case.chain.id, case.bridge_id, *setting, *(p - before for p in after)))
    columns = ["chain", "bridge_id", "prompt", "layer", "treatment", "control"]
    return pd.DataFrame(rows, columns=columns)


DIRECTIONS = ("unembedding", "jacobian", "names")
TRIED = (("composed", "remove"), ("composed", "swap"), ("written", "swap"))
COLUMNS = ["chain", "bridge_id", "prompt", "direction", "arm", "layer", "treatment", "control"]


def pushing(
    prompter: Prompter, cases: Sequence[Case], layers: Sequence[int], dose: float
) -> pd.DataFrame:
    """A row for each case, prompt, direction, arm and layer. Each case needs two rivals.

    `treatment` and `control` are changes in the log-probability of the answer that the arm
    measures: the chain's own for "remove", and the first rival's for "swap". The "written" prompt
    names the bridge, so a direction that cannot swap it there is too weak to show anything.
    """
    model, by_name, queries = prompter.model, _directions(prompter, cases), {}
    for case, (name, arm) in product(cases, TRIED):
        prompt = (prompter.guide if name == "written" else prompter.composed)(case.chain)
        answer = case.answer if arm == "remove" else case.distractors[0].answer
        [said] = directions(model, [prompter.words(prompt, answer)])
        tokens = [prompter.answer(prompt, answer)]
        for kind, layer in product(DIRECTIONS, layers):
            own, other, third = (by_name[kind, bridge][layer] for bridge in _bridges(case))
            pair = (-own, -other) if arm == "remove" else (other - own, third - own)
            # With the answer's own direction left in, a push could move it with no second hop.
            units = [F.normalize(v - (v @ said) * said, dim=0) for v in pair]
            changes = [(), *((push(prompt, layer, dose, unit),) for unit in units)]
            cell = (case.chain.id, case.bridge_id, name, kind, arm, layer)
            queries[cell] = [Query(prompt.ids, tokens, each) for each in changes]
    ask(model, (query for three in queries.values() for query in three))
    rows = []
    for cell, three in queries.items():
        intact, treated, control = (query.log_probabilities[0] for query in three)
        rows.append((*cell, treated - intact, control - intact))
    return pd.DataFrame(rows, columns=COLUMNS)


def _bridges(case: Case) -> list[str]:
    return [known.chain.bridge.name for known in (case, *case.distractors)]


def _directions(prompter: Prompter, cases: Sequence[Case]) -> dict[tuple[str, str], Tensor]:
    """By kind and name, a unit vector for each layer."""
    if not cases:
        return {}
    model, prompt = prompter.model, prompter.composed(cases[0].chain)
    names = list(dict.fromkeys(name for case in cases for name in _bridges(case)))
    unembedded = directions(model, [prompter.words(prompt, name) for name in names])
    found = {kind: with_directions(kind, model, names).directions for kind in DIRECTIONS[1:]}
    found["unembedding"] = torch.stack([unembedded] * len(model.layers))
    return {(kind, name): found[kind][:, at] for kind in found for at, name in enumerate(names)}
