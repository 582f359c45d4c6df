"""The pretend GPU catches planted mix-ups, and counts the times that the host waits."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from compositional import InputError, load
from compositional.core import hardware, workers
from compositional.methods import masks, scrubbing
from compositional.methods.common import site_erasers
from compositional.methods.patching import Failing, sweep
from compositional.models import training
from compositional.models.pretrained import attention, prefix_tree
from compositional.models.pretrained.prompts import Prompter
from compositional.models.seq2seq import batches, transformer
from compositional.models.seq2seq.transformer import Architecture

SIZE = Architecture(width=32, feed_forward=32, layers=1)
UNFUSED = "attention that no fused CUDA kernel takes"


def on_the_host(values, _):
    return torch.from_numpy(values)


PLANTED = {
    "batches stay on the host": ("cuda", batches, "to_device", on_the_host, "same device"),
    "nodes stay on the host": ("cuda", prefix_tree, "to_device", on_the_host, "same device"),
    "masks stay on the host": ("mps", attention, "to_device", on_the_host, "same device"),
    "erasure takes fp64 on MPS": ("mps", scrubbing, "float64", torch.Tensor.double, "float64"),
    "Part I leaves cuDNN on": ("cuda", attention, "attention_kernels", nullcontext, "cuDNN"),
    "Part II leaves cuDNN on": ("cuda", transformer, "attention_kernels", nullcontext, "cuDNN"),
    "states go to NumPy": ("cuda", site_erasers, "float64", lambda x: x.numpy(), "numpy"),
}


@pytest.mark.parametrize("fault", PLANTED)
def test_a_planted_mix_up_is_caught(pretend, composer, tool, monkeypatch, fault):
    kind, module, name, wrong, message = PLANTED[fault]
    agreement = tool("gpu.agreement")
    monkeypatch.setattr(module, name, wrong)
    part_one = partial(agreement.part_one, composer)
    part = part_one if module in (prefix_tree, attention) else agreement.part_two
    with pretend(kind), pytest.raises((RuntimeError, TypeError), match=message):
        part(hardware.choose())


def test_attention_that_no_fused_kernel_takes_is_counted(pretend):
    with pretend() as gpu:
        q, mask = torch.ones(1, 4, 8, 8, device="cuda"), torch.zeros(8, 8, device="cuda")
        for keys, own in [(q, mask), (q, mask.T), (q[:, :2], mask)]:
            torch.nn.functional.scaled_dot_product_attention(q, keys, keys, own, enable_gqa=True)
    assert gpu.calls[UNFUSED] == 2


@pytest.fixture
def pairs(corpus):
    return [(s.english, s.japanese) for s in corpus.train[:200]]


def descend(what, pairs, steps):
    chosen = hardware.choose()
    model = training.untrained(pairs, SIZE, 0).to(chosen.device)
    if what == "training":
        training.train(model, pairs, training.Training(steps, 8, 1e-3, 1, 1), 0, chosen)
    else:
        probing = masks.Probing(steps, 8, 0.1, check_every=100)
        masks.find_mask(
            model.requires_grad_(False),
            pairs,
            {"dev": pairs[:9], "gen": pairs[:9]},
            probing,
            0,
            chosen,
        )


@pytest.mark.parametrize("what", ["training", "mask"])
def test_a_step_never_waits_for_the_gpu(pretend, pairs, what):
    counts = []
    for steps in (10, 20):
        with pretend() as gpu:
            descend(what, pairs, steps)
        counts.append(gpu.waits)
    assert counts[0] == counts[1]


def test_a_planted_wait_is_counted(pretend, pairs, monkeypatch):
    loss = torch.nn.functional.cross_entropy

    def logged(*args, **kwargs):
        return (found := loss(*args, **kwargs)) + 0 * found.item()

    monkeypatch.setattr(torch.nn.functional, "cross_entropy", logged)
    with pretend() as gpu:
        descend("training", pairs, 10)
    waits = [
        count for where, count in gpu.waits.items() if "transformer" in where and "item" in where
    ]
    assert sum(waits) == 10


@pytest.mark.parametrize("allowed", [[SDPBackend.MATH], [SDPBackend.CUDNN_ATTENTION]])
def test_the_users_choice_of_attention_neither_applies_nor_changes(pairs, allowed):
    with sdpa_kernel(allowed):
        descend("training", pairs, 1)
        assert torch.backends.cuda.cudnn_sdp_enabled() == (SDPBackend.CUDNN_ATTENTION in allowed)
        assert not torch.backends.cuda.flash_sdp_enabled()


def test_a_sweep_waits_no_more_for_more_cells(pretend, tiny_model, chains):
    counts, prompter = [], Prompter(model := tiny_model("llama"))
    run = Failing(prompter.composed(chains[0]), [prompter.guide(chains[0])], [5])
    for layers in ([0], range(4)):
        with pretend() as gpu:
            sweep(load(model, device="cuda"), [run], layers)
        counts.append({k: n for k, n in gpu.waits.items() if "loading" not in k})
    assert counts[0] == counts[1]
    assert sum(counts[0].values()) <= 6


@pytest.mark.parametrize(
    ("kind", "capability", "dtype", "jobs"),
    [
        ("cuda", (9, 0), torch.bfloat16, 3),
        ("cuda", (7, 5), torch.float32, 3),
        ("mps", None, torch.float32, 1),
    ],
)
def test_auto_prefers_a_gpu_and_shares_it(pretend, monkeypatch, kind, capability, dtype, jobs):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    with pretend(kind, capability, free=80e9):
        chosen = hardware.choose()
        assert (chosen.device.type, chosen.dtype) == (kind, dtype)
        assert workers.jobs_at_once(chosen.device) == jobs
    with pretend(kind, capability, free=7e9):
        assert workers.jobs_at_once(chosen.device) == 1


def test_a_t4_takes_fp16_only_for_weights_made_for_it_that_need_the_room(
    pretend, tiny_model, tmp_path, capsys
):
    model = tiny_model("llama")
    for dtype in ("float16", "bfloat16"):
        model.network.to(getattr(torch, dtype)).save_pretrained(tmp_path / dtype)
        model.tokenizer.save_pretrained(tmp_path / dtype)
    with pretend():
        assert load(tmp_path / "float16").network.dtype == torch.float32
    with pretend(free=3 * model.network.num_parameters()):
        assert load(tmp_path / "float16").network.dtype == torch.float16
        assert "Going on in float16" in capsys.readouterr().err
        with pytest.raises(InputError, match="Choose the dtype float16"):
            load(tmp_path / "bfloat16")
        assert load(tmp_path / "bfloat16", dtype="float16").ask("The author of Misery is")
