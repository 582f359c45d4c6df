import subprocess
import sys

import pytest
import torch

from compositional.core import cache
from compositional.core.files import replacing


def counting(calls):
    def compute(_):
        calls.append(1)
        return {"x": torch.arange(3)}, {"calls": len(calls)}

    return compute


def test_a_result_is_computed_once_for_its_inputs():
    compute = counting([])
    inputs = [[1], [2], [torch.ones(2)], [torch.zeros(2)], [1], [torch.ones(2)]]
    assert [cache.cached("t", each, compute)[1]["calls"] for each in inputs] == [1, 2, 3, 4, 1, 3]


def test_a_damaged_entry_is_made_again(cache_folder):
    compute = counting([])
    cache.cached("t", [], compute)
    [path] = cache_folder.rglob("*.safetensors")
    path.write_bytes(path.read_bytes()[:-4])
    tensors, record = cache.cached("t", [], compute)
    assert (tensors["x"].tolist(), record) == ([0, 1, 2], {"calls": 2})


def test_the_key_follows_imported_code_but_not_comments(tmp_path, monkeypatch):
    package = tmp_path / "compositional"
    package.mkdir()
    (package / "a.py").write_text("from compositional import b")
    (package / "b.py").write_text("def f():\n    from compositional.c import X")
    monkeypatch.setattr(cache, "_ROOT", tmp_path)

    def key(code):
        (package / "c.py").write_text(code)
        return cache.code_digest.__wrapped__("compositional.a")

    assert key('"""One."""\nX = 1') == key('"""Two."""\nX = (1)  # why') != key('"""One."""\nX = 2')


def test_the_code_is_part_of_the_key(monkeypatch):
    compute = counting([])
    cache.cached("t", [], compute)
    monkeypatch.setattr(cache, "code_digest", lambda module: "changed")
    assert cache.cached("t", [], compute)[1] == {"calls": 2}


RACE = """
import os, pathlib, sys, time, torch
from compositional.cache import cached
meeting = pathlib.Path(sys.argv[1])
(meeting / f"{os.getpid()}.ready").touch()
while len(list(meeting.glob("*.ready"))) < 2:
    time.sleep(0.01)
def compute(_):
    time.sleep(0.5)
    return {"x": torch.ones(10**6)}, {"by": os.getpid()}
tensors, record = cached("t", [], compute)
print(record["by"], int(tensors["x"].sum()))
"""


def test_two_runs_at_once_share_one_result(tmp_path):
    command = [sys.executable, "-c", RACE, tmp_path]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    first, second = (run.communicate(timeout=120)[0] for run in runs)
    assert first == second
    assert first.split()[1] == "1000000"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")

    def fail():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
