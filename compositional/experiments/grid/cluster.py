"""Reach a Dask scheduler, or start a local one."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dask
import torch
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, SpecCluster

from compositional.core.hardware import choose
from compositional.core.progress import say
from compositional.core.workers import jobs_at_once
from compositional.errors import InputError

SECONDS_TO_CONNECT = 15
_CONFIG = {
    # With no shared disk, the sentences have to travel in the graph.
    "distributed.admin.large-graph-warning-threshold": "10GB",
    "distributed.worker.profile.enabled": False,
}


@contextmanager
def connect(address: str | None, workers: int | None, device: str) -> Iterator[Client]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_CONFIG))
        target = address or stack.enter_context(_local(workers, device))
        try:
            client = stack.enter_context(Client(target, timeout=SECONDS_TO_CONNECT))
        except (OSError, ValueError):
            raise InputError(
                f"No Dask scheduler answers at {address}. An address looks like tcp://host:8786."
            ) from None
        if not client.nthreads():
            say("The scheduler has no workers yet. The grid starts when one joins.")
        yield client


def _local(workers: int | None, device: str) -> SpecCluster:
    """A few processes to each GPU, or else one to each core. It listens on loopback alone."""
    chosen = choose(device).device
    devices = [str(chosen)]
    if devices == ["cuda"]:
        devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    shared = max(min(len(devices) * jobs_at_once(chosen), CPU_COUNT), len(devices))
    count = workers or (CPU_COUNT if chosen.type == "cpu" else shared)
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    options = {**quiet, "nthreads": 1, "memory_limit": 0, "silence_logs": logging.CRITICAL}
    specs = {
        number: {
            "cls": Nanny,
            "options": options | {"env": {"COMPOSITIONAL_WORKER": devices[number % len(devices)]}},
        }
        for number in range(count)
    }
    scheduler = {"cls": Scheduler, "options": {**quiet, "dashboard": False}}
    return SpecCluster(specs, scheduler, silence_logs=logging.CRITICAL)  # type: ignore[arg-type]
