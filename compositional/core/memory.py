"""How much memory a device has left, and whether an error says that it ran out."""

import re
import sys
from pathlib import Path

import torch


def free_bytes(device: torch.device) -> float:
    """What torch could still allocate. It keeps blocks that it has freed, and those count."""
    if device.type == "cuda":
        kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + kept
    if device.type == "mps":  # It shares the machine's memory.
        kept = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
        return _available() + kept
    return _available()


def ran_out(error: RuntimeError) -> bool:
    """CUDA has a class for it. MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def _available() -> int:
    if sys.platform == "linux":  # A GPU's host may lack psutil, which is compiled.
        [kilobytes] = re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())
        return 1024 * int(kilobytes)
    import psutil

    return psutil.virtual_memory().available
