"""The tools, three benchmarks, and the recorded runs' own commands, at a tiny size."""

import json
import runpy
import shlex
import shutil
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from threading import Event

import pytest
import typer

from benchmarks import editing, masks, training
from compositional import Study, generate
from compositional.data.pairs.datasets import datasets
from compositional.experiments.seq2seq import settings as part_two
from compositional.experiments.twohop import accuracy
from compositional.experiments.twohop import settings as part_one
from compositional.experiments.twohop.cases import is_validation
from compositional.experiments.twohop.editors import editors_for
from compositional.models.pretrained.prompts import Prompter
from compositional.papers import recordings

ROOT = Path(__file__).parents[2]
RECORDS = sorted(recordings.FOLDER.rglob("*.json"))
# One for each command of the recorder. The tests of the experiments cover the other tables.
REMADE = [
    recordings.FOLDER / "built-in-360m" / "run.json",
    recordings.FOLDER / "editors" / "mquake" / "run.json",
    recordings.FOLDER / "seq2seq" / "scrubbing" / "authors-mt-1.json",
    recordings.FOLDER / "seq2seq" / "accuracy" / "authors-sp-1.json",
]


def run(monkeypatch, script, *arguments):
    monkeypatch.syspath_prepend(ROOT / "tools")
    monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
    try:
        runpy.run_path(str(ROOT / script), run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def inputs(scripted, short_fits, chains, tiny, tmp_path, monkeypatch, shared_cache):
    """A folder with small stand-ins for every file and model that the commands name."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(shared_cache))
    for model in {json.loads(path.read_text()).get("model") for path in REMADE} - {None}:
        shutil.copytree(scripted, model)  # A folder of that name is read before the Hub is asked.
    rows = [
        {
            "subject": chain.subject,
            **{"first_hop": chain.first_hop.wordings, "bridge": chain.bridge.names},
            **{"second_hop": chain.second_hop.wordings, "answer": chain.answer.names},
        }
        for chain in chains[:40]
    ]
    Path("two_hop.json").write_text(json.dumps(rows))
    Path("kumon-yanaka-2025.txt").write_text("Glaciers form where snow falls.")
    small = replace(part_one.settings_for("standard"), edits=2, locality_prompts=4, tried_layers=1)
    monkeypatch.setitem(part_one._SETTINGS, "standard", replace(small, layer_step=2))
    monkeypatch.setattr(Study, "steady", Study.cases)  # Only one way of asking is scripted.
    tiny = replace(tiny, sizes=replace(tiny.sizes, train=3000))  # Deep PPs are rare.
    monkeypatch.setitem(part_two._SETTINGS, "standard", tiny)
    monkeypatch.setattr("compositional.methods.probes.STEPS", 2)
    return tiny


def test_every_records_command_is_one_that_the_recorder_takes(tool):
    record = tool("record")
    commands = typer.main.get_command(record.app).commands
    known = {
        "tables": record.PART_ONE,
        "methods": editors_for("joint"),
        "names": record.kumon.EXPERIMENTS,
    }
    assert RECORDS
    for path in RECORDS:
        _, script, name, *words = shlex.split(json.loads(path.read_bytes())["command"])
        if script != "tools/record.py":
            app = typer.Typer()
            app.command()(tool(Path(script).stem).main)
            own = typer.main.get_command(app)
            assert own.make_context(script, [name, *words]).params
            continue
        options = commands[name].make_context(name, words).params
        for option in options.keys() & known.keys():
            value = options[option]
            values = value.split(",") if isinstance(value, str) else value
            assert set(values) <= set(known[option]), path


@pytest.mark.parametrize("path", REMADE, ids=["chapters", "editors", "scrubbing", "accuracy"])
def test_a_recorded_runs_command_makes_its_tables(path, inputs, tool, monkeypatch):
    stored, record = recordings.open_recorded(path), tool("record")
    python, *command = shlex.split(stored.about["command"])
    assert (python, command[0]) == ("python", "tools/record.py")
    if "--data" in command:
        generate(replace(inputs.sizes, train=500)).save("cg_interp")
    place = path.relative_to(ROOT)
    if "chapters" in command:
        command += ["--chains", "150", "--items", "3"]
    if "seq2seq" in command:  # By default it would write over the real ones.
        command += ["--out", str(place.parents[1])]
    monkeypatch.setattr(record, "_commit", lambda: "a commit")
    monkeypatch.setattr(sys, "argv", command)
    record.app(command[1:], standalone_mode=False)
    made = recordings.open_recorded(place)
    assert made.about["command"].startswith(stored.about["command"])
    assert set(stored.about) <= set(made.about)
    assert list(made.tables) == list(stored.tables)
    for name, table in made.tables.items():
        assert len(table)
        # Version 1 of the table of errors had two columns for their type.
        assert set(stored.tables[name]) - {"calibrated_error_type"} <= set(table)


def test_recheck_facts(scripted, chains, monkeypatch, capsys):
    run(monkeypatch, "tools/recheck_facts.py", scripted)
    *disputed, count = capsys.readouterr().out.splitlines()
    assert count.startswith(f"{len(disputed)} of ")
    # The scripted model knows the first chains' facts, and not the last one's.
    for chain, listed in {chains[0]: False, chains[-1]: True}.items():
        fact = f"{chain.subject} is {chain.bridge.name}."
        assert any(fact in line for line in disputed) == listed


def test_families_counts_the_outcomes_on_validation_bridges_alone(
    study, chains, monkeypatch, capsys
):
    prompter = Prompter(study.model)
    script = {}
    for chain in chains:
        script[prompter.first_hop(chain).text] = chain.bridge.name
        script[prompter.guide(chain).text] = chain.answer.name
        if chain.second_hop.name != "nickname":
            script[prompter.composed(chain).text] = chain.answer.name
        if chain.second_hop.name == "language":
            script[prompter.short_cut(chain).text] = chain.answer.name
    monkeypatch.setattr(accuracy, "outputs", lambda _, ps: [script.get(p.text, "") for p in ps])
    monkeypatch.setattr("compositional.Study", lambda _, *a, **k: Study(study.model, *a, **k))
    run(monkeypatch, "tools/families.py", "tiny")

    printed = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert printed[0] == "chains known composed shortcut failure"
    sizes = Counter(chain.kind for chain in chains if is_validation(chain))
    for family, counts in {
        "city_country → capital": "{n} 0 0",
        "landmark_country → language": "0 {n} 0",
        "city_state → nickname": "0 0 {n}",
    }.items():
        assert f"{family} {{n}} {{n}} {counts}".format(n=sizes[family]) in printed


def test_compare_with_authors(corpus, tmp_path, monkeypatch, capsys):
    corpus.save(tmp_path)
    forms = tmp_path / "objpp2subjpp" / "test_lf.txt"
    forms.write_text("wrong " + forms.read_text(encoding="utf-8"), encoding="utf-8")
    run(monkeypatch, "tools/compare_with_authors.py", forms.parent)
    printed = capsys.readouterr().out
    assert "    69 logical forms: the same" in printed
    assert "     1 logical forms: different" in printed


def test_stored_weights_and_masks_reach_a_check_untrained(inputs, tool, tmp_path, monkeypatch):
    quick = tool("quick")
    for name in ("COMPOSITIONAL_SCALE", "COMPOSITIONAL_DTYPE", "COMPOSITIONAL_DEVICE"):
        monkeypatch.setenv(name, "")  # So that what the tool sets is undone.
    monkeypatch.setitem(part_two._SETTINGS, "quick", inputs)
    monkeypatch.setattr(quick, "FOLDER", tmp_path / "stored")
    monkeypatch.setattr(quick.evidence, "EXPERIMENTS", {})
    quick._store_weights()
    trained = quick.generalize().runs["mt", "pp-iobj"]
    quick.enter()
    with monkeypatch.context() as patch:
        patch.setattr(quick.base_models, "train", None)
        patch.setattr(quick.subnetworks, "find_mask", None)
        stored = quick.generalize().runs["mt", "pp-iobj"]
    for name, weight in trained.model.matrices().items():
        assert 0 < (stored.model.matrices()[name] - weight).norm() < 0.03 * weight.norm()
    assert not quick.trained_anew()
    quick.generalize("mt", seed=1)
    assert quick.trained_anew()


def test_the_benchmarks_agree_with_their_peers(inputs, cpu, monkeypatch, capsys):
    """Each raises an error if it does not."""
    monkeypatch.setattr("benchmarks.measure.peak_rate", lambda _: 1e9)
    for constant, value in {"EDITS": 2, "ROUNDS": 1, "LAYERS": (1, 2)}.items():
        monkeypatch.setattr(editing, constant, value)
    editing.run(cpu, brief=True)
    for benchmark in (training, masks):
        monkeypatch.setattr(benchmark, "BATCH_SIZE", 4)
        monkeypatch.setattr(benchmark, "STEPS", 2)
        benchmark._race(datasets("mt", None, inputs)[0], inputs, cpu, rounds=1)
    printed = capsys.readouterr().out
    assert printed.count("agrees with us within") == 3
    assert printed.count("Medians of") == 3


def test_a_record_refuses_a_folder_whose_other_tables_it_would_claim(tool, tmp_path, monkeypatch):
    (tmp_path / "repairs.csv.gz").touch()
    monkeypatch.setattr(record := tool("record"), "_commit", lambda: "a commit")
    with pytest.raises(SystemExit, match="another run's repairs"):
        record.chapters(Path("built-in"), "a model", tmp_path, tables="errors,lens")


def test_a_lane_that_ends_its_part_takes_the_other_from_its_end(tool):
    paths, started, freed = (
        list(map(Path, ["01", "02", "03", "06", "07", "08", "appendix"])),
        [],
        Event(),
    )

    def passes(path):
        started.append(path.name)
        if path.name == "02":
            freed.set()
        return path.name != "01" or freed.wait(60)  # The first lane is held until the other helps.

    assert tool("execute").in_two_lanes(paths, passes)
    assert [name for name in started if name != "01"] == ["06", "07", "appendix", "03", "02", "08"]
    assert started.count("01") == 1


def test_the_scorecard_does_not_run_after_a_failure(tool):
    started = []

    def passes(path):
        started.append(path.name)
        return path.name != "06"

    assert not tool("execute").in_two_lanes(list(map(Path, ["01", "06", "08"])), passes)
    assert "08" not in started
