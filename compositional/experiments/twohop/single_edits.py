"""Edit each failure alone, with CREME, its baselines and its controls."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from compositional.data.chains.chain import Chain
from compositional.experiments.twohop.caching import in_parts
from compositional.experiments.twohop.cases import Case
from compositional.experiments.twohop.edit_evaluation import Attempt, try_edits
from compositional.experiments.twohop.edit_prompts import four_tests
from compositional.experiments.twohop.edit_scores import SCORES
from compositional.experiments.twohop.editors import ALONE, Job
from compositional.experiments.twohop.patching import located
from compositional.experiments.twohop.settings import Settings
from compositional.experiments.twohop.statistics import cross_validated
from compositional.methods.common.layers import Layers
from compositional.methods.memory_injection import inject
from compositional.methods.patching import window
from compositional.models.pretrained.prompts import Prompter
from compositional.models.pretrained.scoring import Query, ask

BYSTANDERS = 2  # For each edit.


def jobs(prompter: Prompter, failures: Sequence[Case], settings: Settings) -> list[Job]:
    """A job for each failure, with the settings that were best on the failures of other bridges."""
    depth = len(prompter.model.layers)
    alone = [replace(case, sibling=None) for case in failures]  # Only their own guides are read.
    last = located(
        prompter, alone, settings.layer_step, [("attn_out", "last"), ("mlp_out", "last")]
    )

    def windows(site: str) -> dict[int, tuple[int, ...]]:
        best = cross_validated(last[last["site"] == site], ["layer"], "gain")
        return {row.chain: tuple(window(site, row.layer, depth)) for row in best.itertuples()}

    attention, mlp = windows("attn_out"), windows("mlp_out")
    grid = (settings.layers_to_push(depth), settings.injection_scales)
    tried = in_parts(10, injections, prompter, failures, *grid)
    best = cross_validated(tried, ["layer", "scale"], "probability")
    injection = {row.chain: (row.layer, row.scale) for row in best.itertuples()}
    return [
        Job([case], Layers((), attention[at], mlp[at]), settings.prefixes, injection=injection[at])
        for case in failures
        if (at := case.chain.id) in injection
    ]


def injections(
    prompter: Prompter, cases: Sequence[Case], layers: Sequence[int], scales: Sequence[float]
) -> pd.DataFrame:
    """The answer's probability under memory injection, for each case, layer and scale."""
    queries = {}
    for case in cases:
        prompt = prompter.composed(case.chain)
        answers, bridge = (
            [prompter.answer(prompt, case.answer)],
            prompter.words(prompt, case.bridge),
        )
        for layer in layers:
            for scale in scales:
                changes = inject(prompter.model, bridge, layer, scale).changes_for(prompt)
                setting = (case.chain.id, case.bridge_id, layer, scale)
                queries[setting] = Query(prompt.ids, answers, changes)
    ask(prompter.model, queries.values())
    rows = [(*setting, math.exp(query.log_probabilities[0])) for setting, query in queries.items()]
    return pd.DataFrame(rows, columns=["chain", "bridge_id", "layer", "scale", "probability"])


def compare(
    prompter: Prompter,
    jobs: Sequence[Job],
    facts: Sequence[Chain],
    successes: Sequence[Case],
    seed: int,
) -> pd.DataFrame:
    """A row for each failure, method and test prompt. `chain` is the one that was edited."""
    tests = four_tests(prompter, [job.failures for job in jobs], facts, successes, BYSTANDERS, seed)
    rows = try_edits(prompter, ALONE, list(map(Attempt, jobs, tests))).tests
    edited = pd.DataFrame(
        [
            (case.chain.id, case.bridge_id, job.layers.attn_out[0], job.layers.attn_out[-1])
            for job in jobs
            for case in job.failures
        ],
        columns=["chain", "bridge_id", "first_layer", "last_layer"],
    )
    about = edited.loc[rows["attempt"]].reset_index(drop=True)
    return about.join(rows[["method", "test", "kind", *SCORES]])
