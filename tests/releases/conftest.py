"""What users stored with an earlier release opens whole. Never write those files again."""

import io
import json
import math
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from compositional import Sizes
from compositional.experiments.seq2seq.settings import _SETTINGS
from compositional.experiments.twohop import harm_check, repair

STORED = Path(__file__).with_name("540474f")


@pytest.fixture(scope="session")
def stored():
    return STORED


@pytest.fixture(scope="session")
def demonstrations(tmp_path_factory):
    """A file of the lines that the releases showed, which the stored model was trained with."""
    file = tmp_path_factory.mktemp("demonstrations") / "lines.txt"
    record = json.loads((STORED / "diagnosis" / "diagnose.json").read_bytes())
    file.write_text(record["opening"], encoding="utf-8")
    return file


@pytest.fixture(scope="module", autouse=True)
def small_quick():
    """Make Part II's `quick` take a moment."""
    quick, tasks = _SETTINGS["quick"], ("mt", "sp")
    size = replace(quick.architecture["mt"], width=16, feed_forward=16, layers=1)
    training = replace(quick.training["mt"], steps=5, batch_size=8, warm_up=2, cool_down=2)
    small = replace(
        quick,
        sizes=Sizes(train=200, dev=5, test=5, gen=20, concepts=40),
        architecture=dict.fromkeys(tasks, size),
        training=dict.fromkeys(tasks, training),
        probing=replace(quick.probing, steps=2, batch_size=8, rate=2.0, check_every=2),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(_SETTINGS, "quick", small)
        yield


@pytest.fixture(scope="module", autouse=True)
def any_edit_passes():
    """The stored model only recites, so edits of it do harm. These tests are of the files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repair, "_tests_to_choose", lambda *_, **__: [])
        patch.setattr(harm_check, "MOST_PERPLEXITY", math.inf)
        yield


@pytest.fixture(scope="module", autouse=True)
def cache_folder(tmp_path_factory):
    """One cache for all these tests, in place of one for each, so that no work is done twice."""
    folder = tmp_path_factory.getbasetemp() / "releases_cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSITIONAL_CACHE", str(folder))
        patch.setenv("COMPOSITIONAL_SCALE", "quick")
        patch.setenv("COMPOSITIONAL_MODEL", str(STORED / "model"))
        yield folder


@pytest.fixture(scope="session")
def command():
    """Run the installed command in this process, check how it exits, and give what it prints.

    Each `{}` in the line takes a path.
    """
    [script] = set(entry_points(group="console_scripts", name="compositional"))

    def run(line, *paths, fails=False):
        words = shlex.split(line.format(*(shlex.quote(str(path)) for path in paths)))
        with pytest.MonkeyPatch.context() as patch, redirect_stdout(io.StringIO()) as printed:
            patch.setattr(sys, "argv", ["compositional", *words])
            with pytest.raises(SystemExit) as stop:
                script.load()()
        assert bool(stop.value.code) == fails, stop.value.code
        return printed.getvalue() + str(stop.value.code or "")

    return run


@pytest.fixture(scope="module")
def scheduler():
    """The address of a Dask scheduler in this process, on the loopback interface."""
    from distributed import LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        memory_limit=0,
        scheduler_kwargs={"dashboard": False},
        **local,
    ) as cluster:
        yield cluster.scheduler_address
