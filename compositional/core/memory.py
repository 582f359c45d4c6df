"""How much memory a device has left, and whether an error says that it ran out."""

import psutil
import torch


def free_bytes(device: torch.device) -> float:
    """What torch could still allocate. It keeps blocks that it has freed, and those count."""
    if device.type == "cuda":
        kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + kept
    available = psutil.virtual_memory().available
    if device.type == "mps":  # It shares the machine's memory.
        kept = torch.mps.driver_allocated_memory() - torch.mps.current_allocated_memory()
        return available + kept
    return available


def ran_out(error: RuntimeError) -> bool:
    """CUDA has a class for it. MPS raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
