"""Choosing heads and knocking them out, on a model that is known to compose."""

import random
from dataclasses import replace

import pytest

from compositional import Chain, Study
from compositional.experiments.twohop import heads
from compositional.experiments.twohop.cases import is_validation
from compositional.experiments.twohop.settings import settings_for


@pytest.fixture(scope="module")
def study(made):
    settings = replace(settings_for("quick"), chains=None, items=24)
    return Study(made.model, made.chains, scale=settings, demonstrations="none")


def test_the_chosen_heads_read_the_bridge_after_it_is_made(study):
    scores = study.head_scores()
    [chosen] = scores[scores["chosen"]].itertuples()
    assert chosen.exact > 1
    assert chosen.layer > 0  # The subject's token holds no bridge before the first layer's MLP.
    assert chosen.exact == scores["exact"].max()


def test_blocking_them_costs_more_than_blocking_others_on_bridges_that_chose_none(study):
    rows = study.heads().query("outcome == 'success'")
    change = rows.groupby("heads")["logit_difference"].mean()
    assert change["all"] < change["chosen"] < change["random"]
    assert rows.query("heads == 'all'")["lost"].mean() > 0.9
    chains = {case.chain.id: case.chain for case in study.known}
    assert not any(is_validation(chains[chain]) for chain in rows["chain"])


def test_the_description_is_what_stands_for_the_bridge(study):
    chain = study.chains[0]
    composed, guide = study.prompter.composed(chain), study.prompter.guide(chain)
    ids = [composed.ids[at] for at in heads._description(composed, guide)]
    described = chain.first_hop.wordings[0].format(chain.subject)
    assert study.model.tokenizer.decode(ids) == described


def test_random_heads_are_others_from_the_same_layers():
    chosen = [(0, 1), (2, 0), (2, 3)]
    for seed in range(20):
        drawn = heads._others(chosen, 4, random.Random(seed))
        assert sorted(layer for layer, _ in drawn) == [0, 2, 2]
        assert len(set(drawn) - set(chosen)) == 3


def test_verbatim_chains_have_donors_with_another_first_relation(study, made):
    def verbatim(chain):
        texts = study.prompts(chain)
        prompts = {"first_hop_prompt": texts["first_hop"], "second_hop_prompt": texts["guide"]}
        prompts["composed_prompt"] = texts["composed"]
        return Chain(chain.subject, bridge=chain.bridge, answer=chain.answer, **prompts)

    chains = [verbatim(chain) for chain in made.chains[:200]]
    typed = Study(made.model, chains, scale=study.settings, demonstrations="none")
    rows = typed.interchange().query("donors == 'no short-cut' and layer == 1")
    assert not rows["same_first_relation"].all()
