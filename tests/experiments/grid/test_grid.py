"""The grid, on real Dask processes that listen on loopback and share no files."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest
from distributed import Client
from distributed.protocol import dumps, loads, to_serialize

from compositional import InputError, Run, generalize, scrub
from compositional.data.pairs.datasets import datasets
from compositional.experiments.grid import choosing, cluster, running, steps

SEEDS = (0, 1)
KEYS = ["task", "pattern", "seed", "model", "concept", "control", "split"]


def until(condition, seconds=120):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def table(path):
    rows = pd.read_csv(path)
    return rows.sort_values([key for key in KEYS if key in rows], ignore_index=True)


@pytest.fixture
def dask(tmp_path):
    """A scheduler's address, and two workers, each with a folder and a cache of its own."""
    started = []

    def start(name, *arguments):
        (home := tmp_path / name).mkdir()
        env = os.environ | {"COMPOSITIONAL_CACHE": str(home), "OMP_NUM_THREADS": "1"}
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        command = [sys.executable, "-m", "dask", *arguments, *local]
        started.append(subprocess.Popen(command, cwd=home, env=env, stderr=subprocess.DEVNULL))

    try:
        file = tmp_path / "scheduler.json"
        start("scheduler", "scheduler", "--port=0", f"--scheduler-file={file}")
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for name in ("a", "b"):
            start(name, "worker", address, "--nthreads=2", "--no-nanny", f"--name={name}")
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield client, dict(zip("ab", started[1:], strict=True))
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_grid_that_loses_a_worker_gives_the_serial_rows(
    learning, letters, letter_concepts, dask, tmp_path, monkeypatch
):
    client, workers = dask
    out, address = tmp_path / "out", client.scheduler.address
    sets, concepts = choosing.chosen(["mt"], [], [], letters, letter_concepts, learning)
    write, killed = running.write_text, []

    def write_and_kill_a_busy_worker(path, text):
        write(path, text)
        if not killed:
            busy, keys = max(client.processing().items(), key=lambda item: len(item[1]))
            workers[client.scheduler_info()["workers"][busy]["name"]].kill()
            killed.append(keys)

    monkeypatch.setattr(running, "write_text", write_and_kill_a_busy_worker)
    running.grid(out, sets, concepts, SEEDS, learning, "cpu", address)
    assert killed[0]
    assert len(client.nthreads()) == 1

    serials = {
        "accuracy.csv": generalize,
        "scrubbing.csv": partial(scrub, concepts=letter_concepts),
    }
    for name, serial in serials.items():
        tables = []
        for seed in SEEDS:
            found = serial("mt", data=letters, scale=learning, seed=seed, device="cpu")
            found.save(tmp_path / "serial")
            tables.append(pd.read_csv(tmp_path / "serial" / name))
        pd.concat(tables).to_csv(tmp_path / name, index=False)
        assert table(out / name)["correct"].nunique() > 8
        pd.testing.assert_frame_equal(table(out / name), table(tmp_path / name))
    stored, run = Run.load(out / "mt_second_1.safetensors", "cpu"), found.runs["mt", "second"]
    assert stored.model.fingerprint() == run.model.fingerprint()
    with stored.acting_as("subnetwork"), run.acting_as("subnetwork"):
        assert stored.model.fingerprint() == run.model.fingerprint()

    # A lost part is made again from the stored run, and nothing else is.
    whole = (out / "scrubbing.csv").read_bytes()
    next(out.glob("parts/scrubbing-*")).unlink()
    submit, keys = Client.submit, []
    monkeypatch.setattr(Client, "submit", lambda *a, **k: keys.append(k["key"]) or submit(*a, **k))
    running.grid(out, sets, concepts, SEEDS, learning, "cpu", address)
    assert [key.split("-")[0] for key in keys] == ["subnetwork", "scrubbing"]
    # So is one that was cut short, of either kind.
    for kind in ("accuracy", "subnetwork"):
        part = next(out.glob(f"parts/{kind}-*"))
        content = part.read_bytes()
        part.write_bytes(content[: len(content) // 2])
        running.grid(out, sets, concepts, SEEDS, learning, "cpu", address)
        assert part.stat().st_size == len(content)
    monkeypatch.setattr(running, "connect", None)
    running.grid(out, sets, concepts, SEEDS, learning, "cpu", address)
    assert (out / "scrubbing.csv").read_bytes() == whole


def test_a_local_cluster_runs_the_concepts_that_are_named(tiny, tmp_path):
    asked = map(choosing.words, (["SP"], ["pp-iobj"], ["dependency, constituency_mod"]))
    running.grid(tmp_path, *choosing.chosen(*asked, None, None, tiny), [5], tiny, "cpu", workers=1)
    rows = pd.read_csv(tmp_path / "scrubbing.csv")
    assert set(rows["concept"]) == {"none", "dependency", "constituency_mod"}
    assert set(zip(rows.task, rows.pattern, rows.seed, strict=True)) == {("sp", "pp-iobj", 5)}


def test_each_step_may_run_on_another_worker(
    learning, letters, letter_concepts, monkeypatch, tmp_path
):
    [data], concepts = choosing.chosen(
        ["mt"], ["first"], ["vowel"], letters, letter_concepts, learning
    )
    plan = running._plan(data, concepts["first"], learning, 0, "cpu", "auto")
    base = plan.model[1]()

    def rows(send, cache):
        # With one cache, the second call would only read what the first had computed.
        monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / cache))
        run = send(plan.run[1](send(base)))
        return [row for step in plan.parts.values() for row in step(run)["rows"]]

    kept = rows(lambda result: result, "kept")
    assert len({row["correct"] for row in kept}) > 4
    assert rows(lambda result: loads(dumps([to_serialize(result)]))[0], "sent") == kept


def test_other_settings_or_data_are_other_work(tiny):
    [data, other], _ = choosing.chosen(["mt"], [], ["none"], None, None, tiny)
    plan = running._plan(data, [], tiny, 0, "cpu", "auto")
    assert plan.model[0] == running._plan(other, [], tiny, 0, "cpu", "auto").model[0]
    for changed in (
        running._plan(replace(data, train=data.train[:-1]), [], tiny, 0, "cpu", "auto"),
        running._plan(data, [], replace(tiny, fitted=30), 0, "cpu", "auto"),
        running._plan(data, [], tiny, 1, "cpu", "auto"),
    ):
        assert not set(changed.parts) & set(plan.parts)
    with pytest.raises(InputError, match="another version"):
        steps.Step(steps.model, data, tiny, 0, "cpu", "auto", "older code")()


def test_mistakes_are_named(tiny):
    with pytest.raises(InputError, match=r"no pattern 'pp-obj'. Use pp-iobj, pp-subj"):
        choosing.chosen([], ["pp-obj"], [], None, None, tiny)
    with pytest.raises(InputError, match="no concept 'dependency_subjmod'"):
        choosing.chosen([], ["pp-iobj"], ["dependency_subjmod"], None, None, tiny)
    with pytest.raises(InputError, match="seeds"):
        choosing.seeds(["-1"], tiny)
    refused = pytest.raises(InputError, match="No Dask scheduler")
    with refused, cluster.connect("nonsense://127.0.0.1", None, "cpu"):
        pass


def test_a_step_is_the_same_on_any_card_but_not_in_any_dtype(tiny, corpus):
    [data, *_] = datasets("mt", corpus, tiny)
    places = [("cuda:0", "auto"), ("cuda:1", "auto"), ("cuda:1", "float16"), ("cpu", "auto")]
    first, *others = (running._plan(data, [], tiny, 0, *place).model[0] for place in places)
    assert [key == first for key in others] == [True, False, False]
