"""Back-patch many failures, beside a control that has the same freedom of choice."""

from collections.abc import Sequence
from itertools import combinations, product

import pandas as pd
import torch

from compositional.data.chains.matching import naming
from compositional.experiments.twohop.cases import Case
from compositional.methods.back_patching import as_far, copy_in
from compositional.methods.common.lenses import last_states
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

COLUMNS = ["chain", "bridge_id", "position", "arm", "early", "late", "mended"]


def back_patching(
    prompter: Prompter, cases: Sequence[Case], layers: Sequence[int], seed: int
) -> pd.DataFrame:
    """A row for each case, position, arm and pair of layers, with whether its output is `mended`.

    The arm "back-patch" copies the run's own later state, and "random" moves it just as far. The
    arm "written" copies the guide's later state, which is known to hold what the run needs.
    """
    model, queries, places = prompter.model, {}, []
    for case, position in product(cases, ("description", "last")):
        prompt, guide = prompter.composed(case.chain), prompter.guide(case.chain)
        if position not in prompt.lacks + guide.lacks:
            places.append((case, position, prompt, guide))
    if not places:
        return pd.DataFrame(columns=COLUMNS)
    texts = [each.ids[: each.at(position) + 1] for _, position, *both in places for each in both]
    pairs = last_states(model, texts).split(2, dim=1)
    for (case, position, prompt, _), pair in zip(places, pairs, strict=True):
        generator = torch.Generator().manual_seed((seed + case.chain.id) % 2**32)
        own, written = pair.unbind(1)
        for early, late in combinations(layers, 2):
            states = {
                "back-patch": own[late],
                "random": as_far(own[early], own[late], generator),
                "written": written[late],
            }
            for arm, state in states.items():
                change = copy_in(model, state, early, prompt.at(position))
                queries[case.chain.id, case.bridge_id, position, arm, early, late] = Query(
                    prompt.ids, changes=(change,), generate=True, expected=prompt.expected
                )
    ask(model, queries.values())
    rows = [(*cell, bool(naming(q.output, q.expected))) for cell, q in queries.items()]
    return pd.DataFrame(rows, columns=COLUMNS)
