"""Push many successes away from their bridge, or toward another, each beside its control."""

import random
from collections.abc import Sequence

import pandas as pd
import torch
from torch.nn import functional as F

from compositional.twohop.experiments.cases import Case
from compositional.twohop.methods.intervention import directions, inverse_gram, lower, push
from compositional.twohop.model.prompts import Prompter
from compositional.twohop.model.scoring import Query, ask


def intervene(
    prompter: Prompter, cases: Sequence[Case], layers: Sequence[int], doses: Sequence[float]
) -> pd.DataFrame:
    """A row for each case, arm, layer and dose, with and without the answer `projected` out.

    `treatment` and `control` are changes in the log-probability of the answer that the arm
    measures: the chain's own for "remove", and the other bridge's for "swap".
    """
    model, rows = prompter.model, []
    for case in (case for case in cases if len(case.rivals) == 2):
        prompt = prompter.composed(case.chain)
        bridges = [prompter.words(prompt, known.bridge) for known in (case, *case.rivals)]
        own, other, third = directions(model, bridges)
        arms = {
            "remove": (case.answer, -own, -other),
            "swap": (case.rivals[0].answer, other - own, third - own),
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
