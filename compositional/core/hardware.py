"""Choose the device and the dtype, and say what they are."""

import ctypes
import functools
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from compositional.core import arguments
from compositional.core.progress import say
from compositional.errors import InputError

Device = str | torch.device
Dtype = str | torch.dtype

DTYPES = ("auto", "float32", "bfloat16", "float16")
_DEVICE, _DTYPE = "COMPOSITIONAL_DEVICE", "COMPOSITIONAL_DTYPE"  # What "auto" means, where set.


@dataclass(frozen=True)
class Hardware:
    """Where a model runs, and the dtype of its matrix products in training."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> torch.autocast:
        if self.dtype == torch.float32:
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, self.dtype)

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
        return f"{name}, {dtype_name(self.dtype)}, torch {torch.__version__}"


def choose(device: Device = "auto", dtype: Dtype = "auto") -> Hardware:
    """The device and the dtype that are named. "auto" takes the best that works here."""
    chosen = _device(device)
    if chosen.type == "cpu":
        _reuse_memory()
    best = torch.bfloat16 if _has_bf16(chosen) else torch.float32
    return Hardware(chosen, asked_dtype(dtype) or best)


def named_dtype(dtype: Dtype, argument: str = "dtype") -> torch.dtype | None:
    """None stands for "auto"."""
    name = dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype
    name = arguments.choice(argument, name, DTYPES)
    return None if name == "auto" else getattr(torch, name)


def asked_dtype(dtype: Dtype) -> torch.dtype | None:
    """The same, where the environment may name it too."""
    return named_dtype(dtype) or named_dtype(os.environ.get(_DTYPE) or "auto", _DTYPE)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def sent(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """A tensor on the device. From pinned memory, the copy does not wait for a GPU's queue."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def not_finite(what: str, dtype: torch.dtype) -> InputError:
    """An infinity or a NaN would otherwise turn into an empty answer, or a score of zero."""
    advice = "" if dtype == torch.float32 else " Use the dtype float32, which holds more."
    return InputError(f"{what} gave numbers that are not finite, in {dtype_name(dtype)}.{advice}")


def _device(device: Device) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    others = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    names = ["auto", *(["cuda", *gpus] if gpus else []), *others]
    if isinstance(device, torch.device):  # Only CUDA has several, but a tensor on MPS says "mps:0".
        device = str(device) if device.type == "cuda" else device.type
    asked = arguments.choice("device", device, names)
    if asked == "auto":
        asked = arguments.choice(_DEVICE, os.environ.get(_DEVICE) or "auto", names)
    chosen = torch.device(names[1] if asked == "auto" else asked)
    if chosen.type != "cuda" or not (fault := _fault(chosen)):
        return chosen
    problem = f"torch {torch.__version__} cannot use this machine's NVIDIA GPU ({fault})"
    if asked != "auto":
        raise InputError(f"{problem}. Choose the device cpu, or another build of torch.")
    _say_once(f"{problem}. Going on with the CPU.")
    return torch.device("cpu")


def _fault(gpu: torch.device) -> str:
    """The driver also counts a card that is too old for this torch. Only a kernel tells."""
    try:
        torch.cuda.get_device_capability(gpu)
        torch.ones(1, device=gpu).add(1).item()
    except (RuntimeError, AssertionError) as error:
        return str(error).strip().partition("\n")[0].partition(". ")[0] or repr(error)
    return ""


@functools.cache
def _say_once(message: str) -> None:
    say(message)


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
