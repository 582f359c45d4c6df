import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from compositional import InputError
from compositional.core import cache, digests, eviction
from compositional.core.checkpoints import Checkpoint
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
    cache.cached("t", [], counting([]))
    [path] = cache_folder.rglob("*.safetensors")
    whole = path.read_bytes()
    damaged = [whole[:-4], b""]
    for at in range(0, len(whole), 3):
        damaged.append(whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :])
    for content in damaged:
        path.write_bytes(content)
        tensors, record = cache.cached("t", [], counting([]))
        assert (tensors["x"].tolist(), record) == ([0, 1, 2], {"calls": 1})


def test_a_damaged_checkpoint_is_not_resumed(tmp_path):
    checkpoint = Checkpoint(tmp_path / "fit")
    checkpoint.save({"x": torch.ones(2, dtype=torch.bfloat16)}, {"step": 17, 3: float("nan")})
    assert checkpoint.load()[1]["step"] == 17
    whole = checkpoint.path.read_bytes()
    for content in (whole.replace(b": 17", b": 16"), whole[:-1] + b"\0"):
        checkpoint.path.write_bytes(content)
        assert checkpoint.load() is None


def store(key, size=10_000, meanwhile=lambda: None):
    """Whether it had to be computed."""
    calls = []

    def compute(checkpoint):
        calls.append(1)
        checkpoint.save({}, {})
        meanwhile()
        assert checkpoint.load()
        return {"x": torch.zeros(size, dtype=torch.uint8)}, {}

    cache.cached("t", [key], compute)
    return bool(calls)


def test_the_least_recently_used_go_first_and_only_our_own(cache_folder, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE_GB", "0.000036")  # Three entries.
    theirs = [cache_folder / name for name in ("t/mine.safetensors", "model.safetensors")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(50_000))
    assert [store(key) for key in "abcad"] == [True, True, True, False, True]
    assert [store(key) for key in "acdb"] == [False, False, False, True]
    assert all(path.exists() for path in theirs)
    assert len(list(cache_folder.glob("t/*-*.safetensors"))) == 3


def test_an_entry_in_use_is_kept_however_small_the_limit(monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE_GB", "0")
    assert store("outer", meanwhile=lambda: store("inner"))
    assert [store("outer"), store("inner")] == [False, True]


def test_a_full_cache_is_not_scanned_for_each_small_entry(cache_folder, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE_GB", "0.00003")
    with patch.object(eviction, "_evict", wraps=eviction._evict) as scans:
        for key in range(150):
            store(key, size=100)
    assert 20_000 < sum(path.stat().st_size for path in cache_folder.glob("t/*")) <= 30_000
    assert scans.call_count < 20


@pytest.mark.parametrize("limit", ["ten", "-1", "nan"])
def test_a_bad_limit_is_refused_before_the_work(monkeypatch, limit):
    monkeypatch.setenv("COMPOSITIONAL_CACHE_GB", limit)
    with pytest.raises(InputError, match="COMPOSITIONAL_CACHE_GB"):
        store("a", meanwhile=pytest.fail)


@pytest.mark.parametrize(
    "files",
    [
        {
            "a.py": "from compositional import b",
            "b.py": "def f():\n from compositional.p.c import X",
        },
        {"a.py": "import compositional.p.c"},
        {
            "a.py": "from compositional.p import X",
            "p/__init__.py": "from compositional.p.c import X",
        },
        {"a.py": "from .p import X", "p/__init__.py": "from .c import *"},
        {"a.py": "from .p import b", "p/b.py": "from . import c"},
        {"a.py": "from .q.b import X", "q/b.py": "from ..p.c import X"},
        {"a.py": "from compositional import X", "__init__.py": "from .p.c import X"},
    ],
)
def test_the_key_follows_imported_code_but_not_comments(tmp_path, monkeypatch, files):
    monkeypatch.setattr(digests, "_ROOT", tmp_path)

    def key(code, unrelated="Y = 1"):
        for name, text in (files | {"p/c.py": code, "p/d.py": unrelated}).items():
            path = tmp_path / "compositional" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return digests.code_digest.__wrapped__("compositional.a")

    assert key('"""One."""\nX = 1') == key('"""Two."""\nX = (1)  # why', "Y = 2") != key("X = 2")


def test_no_key_covers_how_a_result_is_shown():
    package = Path(cache.__file__).parents[1]
    covered = set()
    for path in sorted(package.rglob("*.py")):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        uses_the_cache = re.search(r"\b(cached|in_parts)\(", path.read_text(encoding="utf-8"))
        # `diagnose` only hands over an analysis, whose own module is what the key follows.
        if uses_the_cache and module != "compositional.api.diagnose" and module not in covered:
            covered.update(digests.reached(module))
    assert {"compositional.methods.distillation", "compositional.models.training"} <= covered
    assert not {name.split(".")[1] for name in covered} & {"display", "api"}
    # Of `papers`, a key may cover an experiment, but nothing that judges or draws its table.
    of_papers = {part for name in covered if ".papers." in name for part in name.split(".")}
    assert not of_papers & {"charts", "claims", "evidence", "rules", "summaries", "verdicts"}


def test_the_code_is_part_of_the_key(monkeypatch):
    compute = counting([])
    cache.cached("t", [], compute)
    monkeypatch.setattr(cache, "code_digest", lambda module: "changed")
    assert cache.cached("t", [], compute)[1] == {"calls": 2}


def test_two_runs_at_once_share_one_result():
    """Each call opens the lock's file for itself, so threads contend just as processes do."""
    both_started = threading.Barrier(2)
    calls = []

    def compute(_):
        calls.append(1)
        time.sleep(0.3)
        return {}, {"by": threading.get_ident()}

    def run():
        both_started.wait()
        _, record = cache.cached("t", [], compute)
        return record

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.submit(run), pool.submit(run)
    assert first.result() == second.result()
    assert len(calls) == 1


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


def test_a_full_disk_names_the_file(tmp_path):
    with pytest.raises(OSError, match=r"table\.csv"), replacing(tmp_path / "table.csv"):
        raise OSError(28, "No space left on device")
