import os
import subprocess
import sys
import time

import psutil
import pytest
import torch

from compositional.core.workers import run_all


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def started(folder):
    return [int(path.stem) for path in folder.glob("*.started")]


def test_an_interruption_stops_the_jobs_that_run_and_those_that_wait(cpu, monkeypatch, tmp_path):
    def long_job():
        (tmp_path / f"{os.getpid()}.started").touch()
        time.sleep(60)

    def interrupt():
        while not any(tmp_path.glob("*.started")):
            time.sleep(0.05)
        raise KeyboardInterrupt

    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with pytest.raises(KeyboardInterrupt):
        run_all([interrupt, *(long_job for _ in range(20))], workers=2, hardware=cpu)
    assert os.getpid() not in started(tmp_path)
    wait_until(lambda: all(map(has_ended, started(tmp_path))), seconds=10)


SCRIPT_WITH_NO_GUARD = """
import os, pathlib, time, torch
from compositional.core.hardware import choose
from compositional.core.workers import run_all

def long_job():
    pathlib.Path(__file__).with_name(f"{os.getpid()}.started").touch()
    time.sleep(60)

print("the script runs", flush=True)
torch.get_num_threads = lambda: 2
run_all([long_job, long_job], workers=2, hardware=choose("cpu"))
"""


def test_a_plain_script_runs_once_and_its_workers_end_with_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT_WITH_NO_GUARD)
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        try:
            wait_until(lambda: len(started(tmp_path)) == 2, seconds=120)
        finally:
            parent.kill()
        wait_until(lambda: all(map(has_ended, started(tmp_path))), seconds=10)
        assert parent.stdout.read() == "the script runs\n"
