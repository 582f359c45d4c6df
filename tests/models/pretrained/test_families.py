"""All that differs by family, on a tiny model of each, against plain forward passes with hooks."""

import torch

from compositional.methods import logit_lens
from compositional.models.pretrained import attention
from compositional.models.pretrained.edit import Edit, Term
from compositional.models.pretrained.encoding import Encoder
from compositional.models.pretrained.fidelity import check_fidelity
from compositional.models.pretrained.generation import decode
from compositional.models.pretrained.gradients import Pass, Text
from compositional.models.pretrained.model import PROJECTIONS, SITES
from compositional.models.pretrained.prefix_tree import Change, PrefixTree
from tests.fixtures.hooks import assert_close, flip_rows, flipping_hook, plain_logits


def random_edit(model):
    """GPT-2's attention output is a square Conv1D, which would take a transposed update too."""
    terms = []
    for layer, site in enumerate(PROJECTIONS, start=1):
        outputs, inputs = model.shape(site, layer)
        terms.append(Term(site, layer, a=torch.randn(2, inputs) / 3, b=torch.randn(outputs, 2) / 3))
    return Edit(tuple(terms))


def test_a_family_gives_what_its_own_forward_pass_does(model_of_each_family, monkeypatch):
    model = check_fidelity(model_of_each_family)
    monkeypatch.setattr(attention, "BLOCK", 32)  # So that the tree spans several blocks.
    prompt = Encoder(model).typed("The country of the author of Quixotic Misery is")
    ids = prompt.ids
    assert len(ids) > 8  # Past the sliding windows.
    branch = (*ids[:3], 9, 8, 7)
    changes = [Change(site, 1, flip_rows, first=2, last=4) for site in SITES]
    edit = random_edit(model)

    tree = PrefixTree(model)
    nodes = tree.add(ids)
    branch_nodes = tree.add(branch)
    changed_nodes = [tree.add(ids, (change,)) for change in changes]
    edited_nodes = tree.add(ids, edit.changes)
    tree.run()
    [generated] = decode(tree, [ids], [()], is_done=lambda _, new: len(new) == 3)

    continued = plain_logits(model, ids + generated)
    expected = continued[: len(ids)]
    assert_close(tree.logits(nodes), expected)
    assert_close(tree.logits(branch_nodes), plain_logits(model, branch))
    assert list(generated) == continued[len(ids) - 1 : -1].argmax(-1).tolist()

    [by_layer] = logit_lens.read(model, [(prompt, 0)])
    assert_close(by_layer[-1], expected)
    assert_close(Pass(model, [Text(ids, read=4, first=2)]).logits(), expected[4:])

    for change, own_nodes in zip(changes, changed_nodes, strict=True):
        hooked = plain_logits(model, ids, [flipping_hook(change)])
        assert not hooked.allclose(expected, atol=0.01)
        assert_close(tree.logits(own_nodes), hooked)

    with edit.applied(model):
        edited = plain_logits(model, ids)
    assert not edited.allclose(expected, atol=0.01)
    assert_close(tree.logits(edited_nodes), edited)

    # A norm turns this input into ±1, so its output shows the gain, however that is stored.
    norm = model.decoder.get_submodule(model.family.norm)
    signs = torch.tensor([1.0, -1.0] * 16)
    assert_close(model.gain, (norm(signs) - norm(-signs)) / 2 * signs)
