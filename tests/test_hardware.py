import pytest
import torch

from compositional import InputError
from compositional.core import hardware


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [("avx2 fma", torch.float32), ("avx512f avx512_bf16", torch.bfloat16), ("", torch.float32)],
)
def test_bf16_only_where_the_processor_has_it(monkeypatch, flags, dtype):
    monkeypatch.setattr(hardware, "_cpuinfo", lambda: f"model name\t: Chip\nflags : {flags}\n")
    chosen = hardware.choose("CPU")
    assert chosen.dtype == dtype
    assert str(chosen).startswith("Chip CPU")
    with chosen.autocast():
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == dtype


@pytest.mark.parametrize(
    ("gpus", "capability", "mps", "expected"),
    [
        (1, (9, 0), False, ("cuda", torch.bfloat16)),
        (1, (7, 0), False, ("cuda", torch.float32)),
        (0, None, True, ("mps", torch.float32)),
    ],
)
def test_auto_prefers_a_gpu(monkeypatch, gpus, capability, mps, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    chosen = hardware.choose()
    assert (chosen.device.type, chosen.dtype) == expected


def test_a_missing_device_is_refused():
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        hardware.choose("cuda:99")


def test_the_environment_names_the_dtype_and_training_avoids_fp16(monkeypatch):
    monkeypatch.setattr(hardware, "_cpuinfo", lambda: "flags : avx512_bf16")
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float32")
    assert (
        hardware.choose("cpu").dtype == hardware.choose_for_training("cpu").dtype == torch.float32
    )
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "float16")
    assert hardware.choose("cpu").dtype == torch.float16
    assert hardware.choose_for_training("cpu").dtype == torch.float32
    monkeypatch.setenv("COMPOSITIONAL_DTYPE", "half")
    with pytest.raises(InputError, match="no COMPOSITIONAL_DTYPE 'half'"):
        hardware.choose("cpu")
