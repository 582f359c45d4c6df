"""CREME against the released procedure, which edits the weights one layer after another."""

import pytest
import torch

from compositional.methods.creme import Request, creme, creme_update
from compositional.models.pretrained.prompts import Prompter


@pytest.fixture
def prompts(model, chains):
    prompter, prefixes = Prompter(model, demonstrations=()), ("", "Also:")
    composed = [prompter.composed(chains[0], prefix=prefix) for prefix in prefixes]
    return composed, [prompter.guide(chains[0], prefix=prefix) for prefix in prefixes]


def test_the_update_maps_the_key_to_the_value_and_moves_nothing_orthogonal_to_it():
    w = torch.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]])
    k, v = torch.tensor([1.0, 2.0, 0.0]), torch.tensor([7.0, -1.0])
    b, a = creme_update(k=k, v=v, wk=w @ k)
    torch.testing.assert_close((w + b @ a) @ k, v)
    orthogonal = torch.tensor([2.0, -1.0, 5.0])
    torch.testing.assert_close((w + b @ a) @ orthogonal, w @ orthogonal)


def test_each_layer_is_fitted_on_the_partly_edited_model(model, prompts):
    composed, guides = prompts
    [edit] = creme(model, [Request(composed, guides, layers=[1, 2])])
    assert [term.layer for term in edit.terms] == [1, 2]

    def mean_input(projection, some):
        seen = []
        with projection.register_forward_pre_hook(lambda _, x: seen.append(x[0][0, -1])):
            for prompt in some:
                model.network(torch.tensor([prompt.ids]))
        return torch.stack(seen).mean(0)

    for term in edit.terms:
        projection = model.projection("attn_out", term.layer)
        k = mean_input(projection, composed)
        v = projection(mean_input(projection, guides))
        update = torch.outer(v - projection(k), k) / (k @ k)
        torch.testing.assert_close(term.b @ term.a, update, atol=1e-5, rtol=1e-3)
        projection.weight += update


def test_the_control_moves_as_far_along_its_own_direction(model, prompts):
    composed, guides = prompts
    direction = torch.eye(32)[3]
    requests = [Request(composed, guides, [1], direction=each) for each in (None, direction)]
    [real], [control] = (edit.terms for edit in creme(model, requests))
    torch.testing.assert_close(control.a, real.a)
    torch.testing.assert_close(control.b[:, 0], real.b.norm() * direction)
