"""Fill the run cache on several cores.

Small models gain little from more threads, but separate processes scale well.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence

import torch
from joblib.externals.loky import ProcessPoolExecutor

from compositional.hardware import Hardware


def precompute(jobs: Sequence[Callable[[], object]], workers: int, hardware: Hardware) -> None:
    """Run the jobs in up to `workers` processes, so that calling them here hits the cache.

    With a GPU, or a single core, this does nothing: the caller's own calls do the work.
    """
    threads = torch.get_num_threads()
    workers = min(workers, threads)
    if hardware.device.type == "cpu" and workers > 1:
        context = (threads // workers, os.getpid())
        # Unlike the standard pool, loky's does not run the user's script again in each worker.
        pool = ProcessPoolExecutor(workers)
        try:
            for future in [pool.submit(_work, job, *context) for job in jobs]:
                future.result()
        finally:
            pool.shutdown(kill_workers=True)


def _work(job: Callable[[], object], threads: int, parent: int) -> None:
    torch.set_num_threads(threads)
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    job()


def _exit_with(parent: int) -> None:
    """A worker must not train on, holding its lock, after its parent is killed."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
