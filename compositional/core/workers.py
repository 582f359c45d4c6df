"""Run jobs on several cores.

Small models gain little from more threads, but separate processes scale well.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from joblib.externals.loky import ProcessPoolExecutor

from compositional.core.hardware import Hardware, choose

T = TypeVar("T")


def run_all(jobs: Sequence[Callable[[], T]], workers: int, hardware: Hardware) -> list[T]:
    """The jobs' results, from up to `workers` processes. With a GPU or one core, from this one."""
    threads = torch.get_num_threads()
    workers = min(workers, threads)
    if hardware.device.type == "cpu" and workers > 1:
        context = (threads // workers, os.getpid())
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
