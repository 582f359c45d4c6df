"""Choose the device and the dtype, and say what they are."""

import ctypes
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import torch

from compositional.core import arguments

Device = str | torch.device
Dtype = str | torch.dtype

DTYPES = ("auto", "float32", "bfloat16", "float16")
_DTYPE = "COMPOSITIONAL_DTYPE"  # What "auto" means, where it is set.


@dataclass(frozen=True)
class Hardware:
    """Where a model runs, and the dtype of its matrix products in training."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> torch.autocast:
        return torch.autocast(
            self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16
        )

    def __str__(self) -> str:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        elif self.device.type == "mps":
            name = "Apple GPU (MPS)"
        else:
            found = re.search(r"model name\s*: (.+)", _cpuinfo())
            name = f"{found[1] if found else platform.machine()} CPU"
            kind = torch.backends.cpu.get_cpu_capability()
            threads = torch.get_num_threads()
            name += f" ({kind}, {threads} thread{'s' * (threads > 1)})"
        return f"{name}, {str(self.dtype).removeprefix('torch.')}, torch {torch.__version__}"


def choose(device: Device = "auto", dtype: Dtype = "auto") -> Hardware:
    """The device and the dtype that are named. "auto" takes the best that is present."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if gpus else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if isinstance(device, torch.device):  # Only CUDA has several, but a tensor on MPS says "mps:0".
        device = str(device) if device.type == "cuda" else device.type
    name = arguments.choice("device", device, ["auto", *present])
    chosen = torch.device(present[0] if name == "auto" else name)
    if chosen.type == "cpu":
        _reuse_memory()
    named = named_dtype(dtype) or named_dtype(os.environ.get(_DTYPE) or "auto", _DTYPE)
    return Hardware(chosen, named or (torch.bfloat16 if _has_bf16(chosen) else torch.float32))


def choose_for_training(device: Device = "auto") -> Hardware:
    """In fp16, training would need its loss scaled. So where that is named, it runs in fp32."""
    chosen = choose(device)
    return Hardware(chosen.device, torch.float32) if chosen.dtype == torch.float16 else chosen


def named_dtype(dtype: Dtype, argument: str = "dtype") -> torch.dtype | None:
    """None stands for "auto"."""
    name = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype
    name = arguments.choice(argument, name, DTYPES)
    return None if name == "auto" else getattr(torch, name)


def _reuse_memory() -> None:
    """glibc hands freed tensors back at once, and faulting them in again is a third of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 256 << 20)
        libc.mallopt(mmap_threshold, 32 << 20)


def _has_bf16(device: torch.device) -> bool:
    # Only native support counts: emulated bf16 is many times slower than fp32.
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and re.search(r"\b(avx512|amx)_bf16\b", _cpuinfo()) is not None


def _cpuinfo() -> str:
    path = Path("/proc/cpuinfo")
    return path.read_text() if path.exists() else ""
