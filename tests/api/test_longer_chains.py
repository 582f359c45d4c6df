"""Three and four hops, on a tiny model whose unedited answers are scripted."""

import pytest
import torch

from compositional import Chain, InputError, diagnose, load, repair
from compositional.experiments.twohop import error_types, summaries
from compositional.experiments.twohop import repair as repairing
from compositional.models.pretrained import scoring

HOPS = ("the author of {}", "{}'s wife", "the home of {}", "the mayor of {}")


def chain(subject, hops):
    """Its entities are the subject's name after a letter, so that their first tokens differ."""
    *bridges, answer = (letter + subject for letter in "QXZJ"[:hops])
    names = ("first_hop", "second_hop", "third_hop", "fourth_hop")
    cells = dict(zip(names, HOPS[:hops], strict=False))
    cells |= dict(zip(("bridge", "second_bridge", "third_bridge"), bridges, strict=False))
    return Chain(subject, answer=answer, **cells)


LENGTHS = {"two": 2, "fine": 3, "dim": 3, "late": 3, "early": 4, "middle": 4, "stops": 4}
CHAINS = [chain(subject, hops) for subject, hops in LENGTHS.items()]
SCRIPT = {
    **{f"The author of {s} is": f"Q{s}" for s in LENGTHS},
    **{f"Q{s}'s wife is": f"X{s}" for s in LENGTHS},
    **{f"The home of X{s} is": f"Z{s}" for s in LENGTHS if s != "dim"},
    **{f"The mayor of Z{s} is": f"J{s}" for s in LENGTHS},
    **{f"The author of {s}'s wife is": f"X{s}" for s in LENGTHS if s != "early"},
    **{f"The home of the author of {s}'s wife is": f"Z{s}" for s in ("fine", "early", "stops")},
    "The mayor of the home of the author of stops's wife is": "Xstops",
}


@pytest.fixture
def model(scripted, monkeypatch):
    model, decode = load(scripted), scoring._generate

    def scripted_output(query):
        line = model.tokenizer.decode(query.prompt, skip_special_tokens=True).split("\n")[-1]
        return SCRIPT.get(line, "")

    def generate(tree, queries):
        outputs = zip(queries, decode(tree, queries), strict=True)
        return [output if query.changes else scripted_output(query) for query, output in outputs]

    monkeypatch.setattr(scoring, "_generate", generate)
    return model


def test_the_gap_by_hops_and_the_bridge_that_is_lost(model, tmp_path):
    found = diagnose(CHAINS, model=model, hops=[2, 3, 4])
    items = found.items.set_index("subject").assign(source="")
    assert items["hops"].to_dict() == LENGTHS
    assert items.loc["dim", "outcome"] == "a hop unknown"
    assert items.loc["stops", "error_type"] == "incomplete reasoning"
    assert items.loc["early", "short_cut_prompt"] == "The mayor of early is"
    gaps = summaries.gap(items, "hops")[["hops", "estimate", "n"]]
    assert gaps.to_numpy().tolist() == [[2, 0, 1], [3, 0.5, 2], [4, 1, 3]]
    lost = {"late": "answer", "early": "second_bridge", "middle": "third_bridge", "stops": "answer"}
    assert items["lost_first"].to_dict() == dict.fromkeys(LENGTHS, "") | lost
    counts = summaries.lost_bridges(items).query("by == 'asking' and hops == 4")
    assert list(counts["count"]) == [0, 1, 1, 1]
    found.save(tmp_path / "out")
    assert "third_bridge_rank" in (tmp_path / "out" / "items.csv").read_text()


def test_the_lens_for_each_bridge_is_the_models_own(model, monkeypatch):
    monkeypatch.setattr(error_types, "TOP_K", 20)  # Of a tiny vocabulary.
    monkeypatch.setattr(error_types.lens_controls, "reads_a_middle_layer", lambda *_: True)
    found = diagnose(CHAINS, model=model, hops=4, demonstrations="none")
    bridges = ["bridge", "second_bridge", "third_bridge"]
    for row in found.items.itertuples():
        names = [getattr(row, name) for name in bridges]
        table = model.lens(row.composed_prompt, track=names).table
        last = table[table["position"] == table["position"].max()]
        ours = found.lens.query("chain == @row.chain and position == 'last'")
        for column, name in zip(bridges, names, strict=True):
            assert list(ours[column]) == list(last.loc[last["target"] == name, "rank"])
        unseen = [name for name in bridges if getattr(row, f"{name}_rank") > 20]
        assert row.lost_first_in_lens == [*unseen, "answer"][0]


def test_no_bridge_is_called_lost_without_asking_or_a_lens_that_passed_its_controls(model):
    own = Chain(
        bridge="Qlate",
        second_bridge="Xlate",
        answer="Zlate",
        second_hop_prompt="Qlate's wife is",
        third_hop_prompt="The home of Xlate is",
        composed_prompt="The home of the author of late's wife is",
    )
    found = diagnose([own], model=model, hops=3)
    [row] = found.items.itertuples()
    assert (row.outcome, row.lost_first, row.lost_first_in_lens) == ("failure", "", "")
    assert set(found.patches["position"]) == {"description", "last"}
    assert "Asking for each bridge from the subject was skipped" in str(found)


@pytest.mark.usefixtures("short_fits")
def test_a_longer_chain_is_edited_at_its_last_bridge(model, monkeypatch):
    monkeypatch.setattr(repairing, "FEWEST_OTHER_CHAINS", 0)
    short = Chain("late", "the author of {}'s wife|{}'s author's wife", "Xlate", HOPS[2], "Zlate")
    unlabelled = Chain("late", HOPS[0], second_hop=HOPS[1], third_hop=HOPS[2])
    expected = repair([short], model=model)
    for chains, label_free in (([chain("late", 3)], False), ([unlabelled], True)):
        done = repair(chains, model=model, hops=3, label_free=label_free)
        assert (done.about["edited"], done.about["longer"]) == (1, 1)
        assert done.items.equals(expected.items)
        for ours, theirs in zip(done._edit.terms, expected._edit.terms, strict=True):
            torch.testing.assert_close(ours.b @ ours.a, theirs.b @ theirs.a)


def test_a_hop_cannot_be_skipped():
    with pytest.raises(InputError, match=r"^third_hop is empty$"):
        Chain("a", HOPS[0], "b", HOPS[1], "c", fourth_hop=HOPS[3])
