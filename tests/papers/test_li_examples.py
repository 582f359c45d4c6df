"""The questions that chapters 1 to 4 show one at a time."""

from compositional import load
from compositional.display import theme
from compositional.papers.li2024 import charts, examples


def test_an_examples_donor_and_guide_ask_something_else_of_its_bridge(study):
    example = examples.find(study, "Calgary")
    assert example.label == "Calgary → Canada → Ottawa"
    assert example.text.endswith("The capital of the country that contains the city of Calgary is")
    assert example.as_donor.endswith("ISO code of the country that contains the city of Calgary is")
    assert example.guide.endswith("The ISO code of Canada is")
    tokenizer = study.model.tokenizer
    tokens = tokenizer.encode(example.text)
    shown = tokenizer.decode([tokens[at] for at in example.positions])
    assert shown.strip() == example.text.splitlines()[-1]


def test_a_chart_of_examples_draws_the_one_that_is_picked(study):
    model = load(study.model.network, tokenizer=study.model.tokenizer)
    calgary, hamburg = (examples.find(study, city) for city in ("Calgary", "Hamburg"))
    swaps = examples.interchanges(model, [(hamburg, calgary), (calgary, calgary)])
    from_calgary = swaps.query("example == 'Calgary into Hamburg'")
    assert dict(from_calgary[["whose", "answer"]].values) == {"donor": "Ottawa", "own": "Berlin"}

    chart = charts.interchange_examples(swaps, "A title")
    [menu] = chart.to_dict()["params"]
    assert menu["bind"]["options"] == ["Calgary into Hamburg", "Calgary into Calgary"]
    drawn = theme.picture(chart, "svg").decode()
    assert drawn.count("answer: Berlin") == drawn.count("answer: Ottawa") == len(model.layers)
