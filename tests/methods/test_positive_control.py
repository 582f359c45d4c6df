"""A Llama with a two-hop mechanism built in, at known layers, which the methods must find.

Layer 2's MLP turns a subject into its bridge, for half the subjects. Layer 5's attention moves
any bridge to the last token. Layer 8's MLP turns that into the answer.
"""

import copy

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from compositional.data.chains.chain import Chain, Entity, Relation
from compositional.experiments.twohop import lens_accuracy as readings
from compositional.experiments.twohop import lens_controls as calibration
from compositional.experiments.twohop import lens_ranks as lens
from compositional.experiments.twohop import patching as locating
from compositional.experiments.twohop import single_edits
from compositional.experiments.twohop import steering as intervention
from compositional.experiments.twohop.back_patching import back_patching
from compositional.experiments.twohop.cases import Case, Known
from compositional.experiments.twohop.editors import Job
from compositional.experiments.twohop.names import LENSES, READING_AHEAD
from compositional.experiments.twohop.steering import DIRECTIONS, pushing
from compositional.methods.common.layers import Layers
from compositional.models.pretrained.model import Model
from compositional.models.pretrained.prompts import Prompter

N, RECALL, MOVE, ANSWER, DEPTH = 24, 2, 5, 8, 12
SUBJECTS, BRIDGES, ANSWERS, MOVED = (slice(N * part, N * (part + 1)) for part in range(4))
CONSTANT, WIDTH = 4 * N, 4 * N + 2


@pytest.fixture(scope="module")
def prompter():
    words = [f"{kind}{number}" for kind in "SBA" for number in range(N)] + ["<unk>"]
    tokenizer = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    config = LlamaConfig(
        vocab_size=len(words),
        hidden_size=WIDTH,
        intermediate_size=N,
        num_hidden_layers=DEPTH,
        num_attention_heads=1,
        eos_token_id=3 * N,
    )
    network = LlamaForCausalLM(config).eval().requires_grad_(False)
    for weight in network.parameters():
        weight.fill_(1.0 if weight.dim() == 1 else 0.0)
    eye, layers, embedding = torch.eye(N), network.model.layers, network.model.embed_tokens.weight
    embedding[: 3 * N, : 3 * N] = network.lm_head.weight[: 3 * N, : 3 * N] = torch.eye(3 * N)
    embedding[:, CONSTANT] = 3.0
    embedding[ANSWERS, -1], network.lm_head.weight[3 * N, -1] = 100.0, 1.0  # It then stops.

    def recall(layer, source, target, strength):
        mlp = layers[layer].mlp
        mlp.gate_proj.weight[:, CONSTANT] = 1.0
        mlp.up_proj.weight[:, source] = eye
        mlp.down_proj.weight[target] = strength

    recall(RECALL, SUBJECTS, BRIDGES, eye * (torch.arange(N) % 2 == 0) / 30)
    attention = layers[MOVE].self_attn  # With no queries or keys, it takes the mean.
    attention.v_proj.weight[:N, BRIDGES] = eye
    attention.o_proj.weight[MOVED, :N] = 8 * eye
    recall(ANSWER, MOVED, ANSWERS, eye / 8)
    return Prompter(Model(network, PreTrainedTokenizerFast(tokenizer_object=tokenizer), "built"))


def cases(outcome, shift=0):
    """With a shift the bridges are shuffled: every chain has another's."""

    def known(number):
        number %= N
        bridge, answer = f"B{(number + shift) % N}", f"A{number}"
        # Every word is unknown, so only its length tells one wording from another.
        first = Relation("r", ("the r of {}",))
        second = Relation("q", ("the q of {}", "the one and only q of {}"))
        chain = Chain(f"S{number}", first, Entity(bridge), second, Entity(answer), id=number)
        return Known(chain, bridge, answer)

    return [
        Case(*vars(known(n)).values(), n, outcome, (known(n + 1), known(n + 2)), None)
        for n in range(outcome == "failure", N, 2)
    ]


def test_the_lens_finds_the_bridge_where_it_is_recalled(prompter):
    def rank(items, position, target):
        rows = lens.lens(prompter, items).query("position == @position")
        return rows.groupby("layer")[target].median()

    assert (rank(cases("success"), "subject", "bridge") <= 3).idxmax() == RECALL
    assert (rank(cases("success"), "last", "answer") == 1).idxmax() == ANSWER
    for items in (cases("failure"), cases("success", shift=7)):
        assert rank(items, "subject", "bridge").min() > 20


@pytest.fixture(scope="module")
def repeating(prompter):
    """The same, but its last layer repeats any bridge, as Patchscopes needs a model to."""
    model = copy.deepcopy(prompter.model)
    attention = model.layers[-1].self_attn
    attention.v_proj.weight[:N, BRIDGES] = torch.eye(N)
    attention.o_proj.weight[BRIDGES, :N] = torch.eye(N)
    return Prompter(model)


@pytest.mark.parametrize("kind", LENSES)
def test_each_reader_finds_the_bridge_from_where_it_is_recalled(repeating, kind):
    def found(items):
        rows = readings.readings(repeating, items, [kind], controls=True, seed=0)
        rows = calibration.accuracy(rows).query("layer < @DEPTH - 1")
        assert not rows["blind"].any()
        return rows.set_index(["prompt", "layer"])["estimate"].sort_index()

    successes = found(cases("success"))
    assert successes["written"].eq(1).all()
    # Two of them read what the later layers will make of a state, and so see the bridge too soon.
    assert (successes["composed"][:RECALL].max() > 0.2) == (kind in READING_AHEAD)
    assert successes["composed"][RECALL:].eq(1).all()
    # This model's recall ignores the relation, and the controls say so.
    assert successes["short-cut"].equals(successes["composed"])
    assert successes["other relation"].equals(successes["composed"])
    for items in (cases("failure"), cases("success", shift=7)):
        assert found(items)["composed"].max() < 0.2


def test_a_push_along_each_direction_works_until_the_bridge_is_read(prompter):
    rows = pushing(prompter, cases("success")[:4], [3, 6], 0.4).query("prompt == 'composed'")
    effect = (rows["treatment"] - rows["control"]) * rows["arm"].map({"remove": -1, "swap": 1})
    found = effect.groupby([rows["layer"], rows["direction"], rows["arm"]]).mean()
    assert len(found[3]) == 2 * len(DIRECTIONS)
    assert found[3].min() > 0.4
    # A name's own state also holds what attention made of it, which layer 8 has yet to read.
    assert found[6].drop("names").abs().max() < 0.1 < found[6]["names"].min()


def test_back_patching_mends_a_bridge_that_comes_too_late_and_no_other(prompter):
    def mended(model):
        rows = back_patching(Prompter(model), cases("failure")[:3], [1, 4, 7, 10], seed=0)
        rows = rows.query("position == 'description'")
        shares = rows.groupby(["arm", "early", "late"])["mended"].mean()
        assert shares["random"].max() < 0.5
        assert shares["written", 4, 7] == 1
        return set(shares["back-patch"][lambda share: share == 1].index)

    late = copy.deepcopy(prompter.model)
    late.layers[MOVE + 1].mlp.load_state_dict(late.layers[RECALL].mlp.state_dict())
    late.layers[MOVE + 1].mlp.down_proj.weight[BRIDGES] = torch.eye(N) / 30
    assert mended(late) == {(1, 7), (1, 10), (4, 7), (4, 10)}
    assert mended(prompter.model) == set()


def test_the_intervention_works_until_the_bridge_is_read(prompter):
    def effects(items):
        rows = intervention.intervene(prompter, items, [3, 4, 5, 6], [0.4])
        effect = (rows["treatment"] - rows["control"]).groupby([rows["arm"], rows["layer"]])
        return effect.mean().unstack()

    found = effects(cases("success"))
    assert (found.loc["remove", : MOVE - 1] < -1).all()
    assert (found.loc["swap", : MOVE - 1] > 1).all()
    assert found.loc[:, MOVE:].abs().max(axis=None) < 0.1
    assert effects(cases("success", shift=7)).abs().max(axis=None) < 0.1


def test_locating_finds_each_site(prompter):
    def helped(items):
        rows = locating.locate(prompter, items, range(DEPTH))
        gains = rows.groupby(["site", "position", "layer"])["gain"].mean()
        return set(gains[gains > 0.1].index)

    assert helped(cases("failure")[:3]) == {
        *(("resid_post", "description", layer) for layer in range(MOVE)),
        *(("resid_post", "last", layer) for layer in range(MOVE, DEPTH)),
        *(("attn_out", "last", layer) for layer in range(MOVE - 2, MOVE + 4)),
        *(("mlp_out", "last", layer) for layer in range(ANSWER - 2, DEPTH)),
    }
    assert helped(cases("failure", shift=7)[:3]) == set()


def test_creme_mends_a_failure_and_its_wrong_bridge_control_does_not(prompter):
    model = prompter.model
    # An edit needs a key, and a failure's attention is otherwise empty.
    model.layers[MOVE].self_attn.v_proj.weight[N, CONSTANT] = 1.0
    model.layers[ANSWER].mlp.up_proj.weight[:, CONSTANT] = 1e-3
    items = cases("failure")[:4]
    layers = Layers((), attn_out=(MOVE,), mlp_out=(ANSWER,))
    jobs = [Job([case], layers, prefixes=2, injection=(MOVE - 1, 1.0)) for case in items]
    rows = single_edits.compare(prompter, jobs, facts=[], successes=[], seed=0)
    rows = rows[rows["test"].isin(["correction", "paraphrase"])]
    found = rows.groupby(["method", "test"])["probability"].mean().unstack()
    assert list(found) == ["correction", "paraphrase"]
    assert (found.loc[["creme", "mlp_edit", "memory_injection"]] > 0.5).all(axis=None)
    assert (found.loc[["unedited", "wrong_bridge"]] < 0.05).all(axis=None)
