"""List the built-in facts that a model disputes, so that each can be checked again."""

import typer

from compositional import Study
from compositional.data.chains.matching import matched_name
from compositional.experiments.twohop.accuracy import outputs


def recheck(model: str) -> None:
    study = Study(model, scale="standard")
    facts = {study.prompter.first_hop(chain): chain.bridge for chain in study.chains}
    facts |= {study.prompter.guide(chain): chain.answer for chain in study.chains}
    answers = outputs(study.prompter, list(facts))
    disputed = sorted(
        f"{prompt.text} {entity.name}. The model says: {answer}"
        for (prompt, entity), answer in zip(facts.items(), answers, strict=True)
        if not matched_name(answer, entity.names)
    )
    print(*disputed, f"{len(disputed)} of {len(facts)} facts are disputed.", sep="\n")


if __name__ == "__main__":
    typer.run(recheck)
