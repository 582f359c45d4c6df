import pytest

from compositional import Chain, diagnose
from compositional.experiments.twohop import accuracy

AUTHOR, CITY, RIVER, SEA = "the author of {}", "the city of {}", "the river of {}", "the sea of {}"
# What the model says to each prompt. To any other, it says "Atlantis".
SAYS = {
    "The author of Resurrection is": "Tolstoy",
    "The city of Leo Tolstoy is": "Tula",
    "The author of 大阪 Days is": "Oda",
    "The city of Oda is": "Osaka",
    "The author of My Life is": "Pelé",
    "The city of Pelé is": "Santos",
    "The city of the author of My Life is": "Santos",
    "The author of Amerika is": "Kafka",
    "The city of Kafka is": "Prague",
    "The river of Prague is": "Vltava",
    "The sea of Vltava is": "North Sea",
    "The city of the author of Amerika is": "Prague",
    "The river of the city of the author of Amerika is": "Danube",
    "The sea of the river of the city of the author of Amerika is": "Red Sea",
}


@pytest.fixture
def found(scripted, monkeypatch):
    """A diagnosis with a chain of each outcome and length, and one with verbatim prompts."""

    def outputs(_, prompts):
        return [SAYS.get(prompt.text, "Atlantis") for prompt in prompts]

    monkeypatch.setattr(accuracy, "outputs", outputs)
    longer = {"second_bridge": "Prague", "third_hop": RIVER}
    longest = longer | {"third_bridge": "Vltava", "fourth_hop": SEA}
    chains = [
        Chain("Lost", AUTHOR, "Nobody", CITY, "Nowhere", id=1),
        Chain("Resurrection", AUTHOR, "Leo Tolstoy", CITY, "Tula", id=2),
        Chain("大阪 Days", AUTHOR, "Oda", CITY, "Osaka", answer_aliases="Naniwa|Ōzaka", id=3),
        Chain("My Life", AUTHOR, "Pelé", CITY, "Santos", id=4),
        Chain("Amerika", AUTHOR, "Kafka", CITY, "Vltava", **longer, id=5),
        Chain("Amerika", AUTHOR, "Kafka", CITY, "North Sea", **longest, id=6),
        Chain(
            bridge="Kafka",
            answer="Prague",
            second_hop_prompt="The city of Kafka is",
            composed_prompt="Gregor's creator was born in",
            id=7,
        ),
    ]
    return diagnose(chains, hops=[2, 3, 4])
