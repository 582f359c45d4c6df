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
from compositional.experiments.twohop import lens_accuracy, lens_controls
from compositional.experiments.twohop.cases import Case, Known
from compositional.experiments.twohop.edit_comparison import score_single_edits
from compositional.experiments.twohop.editors import Job
from compositional.experiments.twohop.lens import rank_table
from compositional.experiments.twohop.names import LENSES, READING_AHEAD
from compositional.experiments.twohop.patching import back_patching, locate
from compositional.experiments.twohop.steering import DIRECTIONS, intervene_as_released, steering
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

    def case(number):
        own, distractors = known(number), (known(number + 1), known(number + 2))
        return Case(own.chain, own.bridge, own.answer, number, outcome, distractors, sibling=None)

    first = 0 if outcome == "success" else 1  # It recalls the even-numbered subjects' bridges.
    return [case(number) for number in range(first, N, 2)]


def test_the_lens_finds_the_bridge_where_it_is_recalled(prompter):
    def rank(items, position, target):
        rows = rank_table(prompter, items).query("position == @position")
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
def test_each_lens_finds_the_bridge_from_where_it_is_recalled(repeating, kind):
    def found(items):
        rows = lens_accuracy.readings(repeating, items, kinds=[kind], controls=True, seed=0)
        rows = rows.query("layer < @DEPTH - 1")
        assert len(lens_controls.passing(rows)) == DEPTH - 1
        return rows.groupby(["prompt", "layer"])["first"].mean()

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


def steering_effects(prompter, items, layers):
    """By layer, direction and arm, how much further the treatment goes the expected way."""
    rows = steering(prompter, items, layers=layers, strength=0.4).query("prompt == 'composed'")
    effect = (rows["treatment"] - rows["control"]) * rows["arm"].map({"remove": -1, "swap": 1})
    return effect.groupby([rows["layer"], rows["direction"], rows["arm"]]).mean()


def test_steering_along_each_direction_works_until_the_bridge_is_read(prompter):
    # Attention takes the mean, so more words make the answer less certain, and easier to move.
    diluted = Prompter(prompter.model, demonstrations=("word " * 40,))
    found = steering_effects(diluted, cases("success")[:4], layers=[MOVE - 1, MOVE])
    before, after = found[MOVE - 1], found[MOVE]
    assert len(before) == 2 * len(DIRECTIONS)
    assert before.min() > 0.4
    assert before["unembedding"].min() > 1
    # A name's own state also holds what attention made of it, which layer 8 has yet to read.
    assert after.drop("names").abs().max() < 0.1 < after["names"].min()


def test_steering_with_shuffled_bridges_does_nothing(prompter):
    found = steering_effects(prompter, cases("success", shift=7)[:4], layers=[MOVE - 1])
    assert found.abs().max() < 0.1


def test_the_released_intervention_lowers_the_answer_of_a_bridge_at_the_last_token(prompter):
    model = copy.deepcopy(prompter.model)
    # This form acts on the last token, so the bridge must reach it in the unembedding's terms.
    projection, mlp = model.layers[MOVE].self_attn.o_proj.weight, model.layers[ANSWER].mlp
    projection[BRIDGES], projection[MOVED] = projection[MOVED].clone(), 0
    mlp.up_proj.weight[:, BRIDGES] = torch.eye(N)
    rows = intervene_as_released(Prompter(model), cases("success")[:4], layers=[3, 6], seed=0)
    found = rows.groupby("layer")[["treatment", "control"]].mean()
    assert found.loc[6, "treatment"] < -0.5
    assert abs(found.loc[3, "treatment"]) < 0.05
    assert found["control"].abs().max() < 0.05


def test_back_patching_fixes_a_bridge_that_comes_too_late_and_no_other(prompter):
    def fixed(model):
        rows = back_patching(Prompter(model), cases("failure")[:3], layers=[1, 4, 7, 10], seed=0)
        rows = rows.query("position == 'description'")
        shares = rows.groupby(["arm", "early", "late"])["mended"].mean()
        assert shares["random"].max() < 0.5
        assert shares["written", 4, 7] == 1
        return set(shares["back-patch"][lambda share: share == 1].index)

    late = copy.deepcopy(prompter.model)
    late.layers[MOVE + 1].mlp.load_state_dict(late.layers[RECALL].mlp.state_dict())
    late.layers[MOVE + 1].mlp.down_proj.weight[BRIDGES] = torch.eye(N) / 30
    assert fixed(late) == {(1, 7), (1, 10), (4, 7), (4, 10)}
    assert fixed(prompter.model) == set()


def test_locating_finds_each_site(prompter):
    def helped(items):
        rows = locate(prompter, items, layers=range(DEPTH))
        gains = rows.groupby(["site", "position", "layer"])["gain"].mean()
        return set(gains[gains > 0.1].index)

    assert helped(cases("failure")[:3]) == {
        *(("resid_post", "description", layer) for layer in range(MOVE)),
        *(("resid_post", "last", layer) for layer in range(MOVE, DEPTH)),
        *(("attn_out", "last", layer) for layer in range(MOVE - 2, MOVE + 4)),
        *(("mlp_out", "last", layer) for layer in range(ANSWER - 2, DEPTH)),
    }
    assert helped(cases("failure", shift=7)[:3]) == set()


def test_creme_fixes_a_failure_and_its_wrong_bridge_control_does_not(prompter):
    model = prompter.model
    # An edit needs a key, and a failure's attention is otherwise empty.
    model.layers[MOVE].self_attn.v_proj.weight[N, CONSTANT] = 1.0
    model.layers[ANSWER].mlp.up_proj.weight[:, CONSTANT] = 1e-3
    items = cases("failure")[:4]
    layers = {"attn_out": (MOVE,), "mlp_out": (ANSWER,)}
    jobs = [Job([case], layers=layers, prefixes=2, injection=(MOVE - 1, 1.0)) for case in items]
    rows = score_single_edits(prompter, jobs, facts=[], successes=[], seed=0)
    rows = rows[rows["test"].isin(["correction", "paraphrase"])]
    found = rows.groupby(["method", "test"])["probability"].mean().unstack()
    assert list(found) == ["correction", "paraphrase"]
    assert (found.loc[["creme", "mlp_edit", "memory_injection"]] > 0.5).all(axis=None)
    assert (found.loc[["unedited", "wrong_bridge"]] < 0.05).all(axis=None)
