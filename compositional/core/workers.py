"""Run jobs on several cores.

Small models gain little from more threads, but separate processes scale well. On a GPU, one job's
kernels run while another prepares its own.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from joblib.externals.loky import ProcessPoolExecutor

from compositional.core.hardware import Hardware, choose
from compositional.core.memory import free_bytes

T = TypeVar("T")

JOBS_A_GPU = 3  # At most.
BYTES_A_JOB = 6e9  # On a GPU, with room to spare at the paper's size.


def jobs_at_once(device: torch.device) -> int:
    """Each needs a core of its own. Apple's GPU takes one."""
    threads = torch.get_num_threads()
    if device.type == "cuda":
        return max(min(threads, JOBS_A_GPU, int(free_bytes(device) / BYTES_A_JOB)), 1)
    return threads if device.type == "cpu" else 1


def run_all(jobs: Sequence[Callable[[], T]], workers: int, hardware: Hardware) -> list[T]:
    """The jobs' results, from up to `workers` processes. With room for one, from this one."""
    workers = min(workers, jobs_at_once(hardware.device))
    if workers > 1:
        context = (torch.get_num_threads() // workers, os.getpid())
        # Unlike the standard pool, loky's does not run the user's script again in each worker.
        pool = ProcessPoolExecutor(workers)
        try:
            return [each.result() for each in [pool.submit(_work, job, *context) for job in jobs]]
        finally:
            pool.shutdown(kill_workers=True)
    return [job() for job in jobs]


def _work(job: Callable[[], T], threads: int, parent: int) -> T:
    torch.set_num_threads(threads)
    choose("cpu")  # It sets the process up.
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    return job()


def _exit_with(parent: int) -> None:
    """A worker must not train on, holding its lock, after its parent is killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
