"""`make check-gpu` and `make gpu-seed`, with the pretend GPU and tiny models."""

from contextlib import nullcontext
from types import SimpleNamespace

import pandas as pd
import pytest
from typer.testing import CliRunner

from compositional import scrub
from compositional.experiments.seq2seq import settings
from compositional.papers.recordings import open_recorded


@pytest.fixture
def gpu_tool(tool, tiny, monkeypatch):
    for scale in ("quick", "paper"):
        monkeypatch.setitem(settings._SETTINGS, scale, tiny)
    return tool("gpu.__main__")


def test_a_seed_in_pieces_gives_the_rows_of_scrub(gpu_tool, tiny, tmp_path, monkeypatch):
    def piece(seconds):
        words = ["seed", "--rehearse", f"--seconds={seconds}", f"--out={tmp_path}", "--task=sp"]
        return CliRunner().invoke(gpu_tool.app, words, catch_exceptions=False).exit_code

    assert [piece(0) for _ in range(3)] == [gpu_tool.AGAIN] * 3
    assert not list(tmp_path.glob("*.csv"))
    assert piece(1e9) == 0
    found = open_recorded(tmp_path / "tiny_sp_0_scrubbing.json")
    assert found.about["command"] == 'make gpu-seed ARGS="--rehearse --task=sp --seed=0"'
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / "other"))
    expected = scrub("sp", scale=tiny, erasure="plain", check=False).table
    # It leaves out the erasures of a model that has nothing to lose, as a tiny one has not.
    expected = expected.query("concept == 'none' and pattern == 'pp-iobj'")
    rows = found.table.query("construction == 'all' and pattern == 'pp-iobj'")
    rows = rows.drop(columns="construction").reset_index(drop=True)
    expected = expected[rows.columns].reset_index(drop=True)
    pd.testing.assert_frame_equal(rows, expected, check_dtype=False)


def test_the_check_times_a_gpu_and_fails_with_a_method_that_disagrees(
    gpu_tool, tool, pretend, tmp_path, monkeypatch
):
    wrong = [tool("gpu.rows").Row("The lens", 0.5, "from the CPU's", 0.01)]
    weak = [tool("gpu.rows").Row("A swap", 0.9, "as a share", limit=1, least=0.95)]
    monkeypatch.setattr("compositional.experiments.world.training.planted_model", lambda *_: None)
    monkeypatch.setattr("gpu.worlds.checked", lambda name, _: weak * (name == "shortcut"))
    monkeypatch.setattr("gpu.agreement.compared", lambda _, dtype, __: wrong * (dtype == "float32"))
    monkeypatch.setattr("gpu.timing.SHAPES", {0.0: (32, 32, 2, 4, 2, 1000)})
    monkeypatch.setattr("gpu.timing.MASK_STEPS", {"cuda": 2})
    monkeypatch.setattr("gpu.timing.TRAINED_SENTENCES", {"cuda": 16})
    monkeypatch.setattr(gpu_tool, "_tests", lambda _: nullcontext(SimpleNamespace(wait=lambda: 0)))
    with pretend():
        monkeypatch.setattr(gpu_tool, "_hardware", lambda _: tool("gpu.agreement").choose())
        with pytest.raises(SystemExit, match=r"These failed: A swap; The lens\."):
            gpu_tool.check(tmp_path)
    found = open_recorded(tmp_path / "check.json")
    assert found.about["hardware"].startswith("Pretend GPU")
    assert found.about["finished"]
    assert not list(tmp_path.glob("*partial*"))
    names = " ".join(found.table["name"])
    for work in ("training", "mask", "erasers", "scrubbed", "sweep"):
        assert work in names


def test_a_check_records_each_row_as_it_comes_and_goes_on_after_an_error(
    gpu_tool, tool, tmp_path, monkeypatch
):
    row = tool("gpu.rows").Row

    def compared(_, dtype, models):
        assert list(models) == ["composer"]
        if dtype == "float16":
            raise RuntimeError("no kernel image")
        return [row(f"The lens, in {dtype}", 0.0, "from the CPU's", 0.01)]

    def cut_short(*_):
        yield row("A step", 2.0, "ms")
        seen.append(open_recorded(tmp_path / "rehearsal.partial.json"))  # All that a kill leaves.
        raise KeyboardInterrupt

    seen = []
    (tmp_path / "rehearsal.json").write_text("an earlier, whole record")
    monkeypatch.setattr("gpu.worlds.checked", lambda *_: [])
    monkeypatch.setattr("gpu.agreement.compared", compared)
    monkeypatch.setattr("gpu.timing.part_two", cut_short)
    killed = SimpleNamespace(wait=lambda: -9)
    monkeypatch.setattr(gpu_tool, "_tests", lambda _: nullcontext(killed))
    with pytest.raises(KeyboardInterrupt):
        gpu_tool.check(tmp_path, rehearse=True)
    [partial] = seen
    assert not partial.about["finished"]
    assert dict(zip(partial.table["name"], partial.table["passed"], strict=True)) == {
        "The lens, in float32": True,
        "The comparison in float16": False,
        "The lens, in bfloat16": True,
        "The tests": False,
        "A step": True,
        "Unfinished: The timing of Part II": False,
    }
    assert (tmp_path / "rehearsal.json").read_text() == "an earlier, whole record"
