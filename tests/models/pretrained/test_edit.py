import pytest
import torch

from compositional.models.pretrained.edit import Edit, Term


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_edit_is_there_inside_its_context_and_gone_after_an_error(model, dtype):
    model.network.to(dtype)
    a, b = torch.randn(1, 32), torch.randn(32, 1)
    edit = Edit((Term("attn_out", 2, a, b),))
    weight = model.projection("attn_out", 2).weight
    before = weight.clone()

    def fail_inside():
        with edit.applied(model):
            torch.testing.assert_close(weight, (before + b @ a).to(dtype))
            raise KeyError

    with pytest.raises(KeyError):
        fail_inside()
    assert weight.equal(before)
