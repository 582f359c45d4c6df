import json
from collections import Counter

import pytest

from compositional import InputError
from compositional.data.chains.matching import matched_name, normalize
from compositional.data.chains.reading import read_chains


def test_the_built_in_chains_are_many_and_varied(chains):
    assert len(chains) >= 600
    assert len({(chain.first_hop, chain.second_hop) for chain in chains}) >= 15
    assert max(Counter(chain.bridge for chain in chains).values()) <= 0.02 * len(chains)
    assert min(Counter((chain.subject, chain.first_hop) for chain in chains).values()) >= 2


def test_no_chain_gives_itself_away(chains):
    for chain in chains:
        assert (
            len(
                {
                    normalize(chain.subject),
                    normalize(chain.bridge.name),
                    normalize(chain.answer.name),
                }
            )
            == 3
        )
        assert chain.bridge.name not in chain.subject
        assert chain.answer.name not in chain.subject
        for relation in (chain.first_hop, chain.second_hop):
            assert len(set(relation.wordings)) >= 2
            assert all(wording.count("{}") == 1 for wording in relation.wordings)


@pytest.fixture
def mquake(authors):
    return authors.parent / "mquake"


def test_the_built_in_facts_agree_with_mquake(chains, mquake):
    same = {"author": "P50", "creator": "P170", "capital": "P36", "language": "P37"}
    same |= {"continent": "P30", "birth_city": "P19", "founder": "P112", "headquarters": "P159"}

    def facts(items):
        return {
            (normalize(subject), same.get(relation.name, relation.name)): set(
                map(normalize, entity.names)
            )
            for c in items
            for subject, relation, entity in [
                (c.subject, c.first_hop, c.bridge),
                (c.bridge.name, c.second_hop, c.answer),
            ]
        }

    ours, theirs = facts(chains), facts(read_chains(mquake / "two_hop.json"))
    shared = ours.keys() & theirs.keys()
    assert len(shared) >= 25
    assert [fact for fact in shared if not ours[fact] & theirs[fact]] == []


def test_a_file_of_mixed_hops_gives_its_two_hop_cases(mquake, tmp_path):
    two, four = (json.loads(path.read_bytes()) for path in sorted(mquake.glob("*.json"))[::-1])
    path = tmp_path / "mixed.json"
    path.write_text(json.dumps(four + two).replace("Ellie K", "Ellie\xa0 K"), encoding="utf-8-sig")
    chains = read_chains(path)
    assert len(chains) == 800
    assert (chains[0].subject, chains[0].first_hop.name) == ("Ellie Kemper", "P27")
    assert not any(matched_name("It is in doubt", chain.answer.names) for chain in chains)
    assert "USA" in chains[0].bridge.aliases
    assert all(
        len(chain.second_hop.wordings) == len(chain.first_hop.wordings) == 3 for chain in chains
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"case_id": }]', "line 2: it is not JSON"),
        ("{}", "line 1: subject is empty"),
        ('[{"single_hops": [1, 2]}]', "case 1"),
        ('[{"single_hops": []}]', "no two-hop chains"),
    ],
)
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "file.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_chains(tmp_path / "file.json")
