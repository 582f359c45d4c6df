"""The lens and a sweep on GPT-2's real weights, against nnsight. `make check-release` runs this."""

import pytest
import torch

from compositional.methods import logit_lens, patching
from compositional.models.pretrained.loading import load
from compositional.models.pretrained.prompts import Prompter

pytestmark = pytest.mark.release
NAME = "openai-community/gpt2"


def test_gpt2_agrees_with_nnsight(chains, cpu):
    from nnsight import NNsight

    model = load(NAME, cpu.device, cpu.dtype)
    assert len(model.revision) == 40
    peer, prompter = NNsight(load(NAME, cpu.device, cpu.dtype).network), Prompter(model)
    prompt, guide = prompter.composed(chains[0]), prompter.guide(chains[0])
    [token] = prompter.answer(prompt, chains[0].answer.name)

    def site(name, layer):
        block = peer.transformer.h[layer]
        return {"resid_post": block, "attn_out": block.attn.c_proj, "mlp_out": block.mlp}[name]

    def read(ids, name):
        states = []
        with torch.no_grad(), peer.trace(torch.tensor([ids])):
            for layer in range(12):
                states.append(site(name, layer).output[0].clone())
        return torch.stack(states)

    [ours] = logit_lens.read(model, [(prompt, prompt.start)])
    theirs = peer.lm_head(peer.transformer.ln_f(read(prompt.ids, "resid_post")[:, prompt.start :]))
    # GPT-2's logits are near 100, where fp32's own step is 1e-5.
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=2e-6)

    run = patching.Failing(prompt, guides=[guide], answer=[token])
    [swept] = patching.sweep(model, [run], layers=range(0, 12, 2))
    sources = {name: read(guide.ids, name) for name in ("resid_post", "attn_out", "mlp_out")}
    for (name, position, layer), score in swept.patched[0].items():
        to, at = prompt.at(position), guide.at(position)
        with torch.no_grad(), peer.trace(torch.tensor([prompt.ids])):
            for each in patching.window(name, layer, 12):
                site(name, each).output[0, to] = sources[name][each, at]
            logits = peer.lm_head.output.save()
        assert score == pytest.approx(float(logits[0, -1].log_softmax(0)[token]), abs=1e-4)
