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

from compositional.core.hardware import Hardware, choose, free_bytes

T = TypeVar("T")

JOBS_PER_GPU = 3  # At most.
BYTES_PER_JOB = 6e9  # On a GPU, with room to spare at the paper's size.


def jobs_at_once(device: torch.device) -> int:
    """Each needs a core of its own. Apple's GPU takes one."""
    threads = torch.get_num_threads()
    if device.type == "cuda":
        fit_in_memory = int(free_bytes(device) / BYTES_PER_JOB)
        return max(min(threads, JOBS_PER_GPU, fit_in_memory), 1)
    return threads if device.type == "cpu" else 1


def run_all(jobs: Sequence[Callable[[], T]], workers: int, hardware: Hardware) -> list[T]:
    """The jobs' results, from up to `workers` processes. With room for one, from this one."""
    workers = min(workers, jobs_at_once(hardware.device))
    if workers <= 1:
        return [job() for job in jobs]
    threads = torch.get_num_threads() // workers
    # loky's is a concurrent.futures executor. The standard library's would run a user's script
    # again in each worker, and cannot stop a job that has started.
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=(threads, os.getpid()))
    try:
        # Not `map`: on an error it cancels the waiting jobs, and loky then kills no worker.
        futures = [pool.submit(job) for job in jobs]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(threads: int, parent: int) -> None:
    torch.set_num_threads(threads)
    choose("cpu")  # It tunes the process's allocator.
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()


def _exit_with(parent: int) -> None:
    """A worker must not train on, holding its lock, after its parent is killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
