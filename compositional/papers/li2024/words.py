"""Part I's verdicts, as plain sentences that stay true whatever they are."""

import pandas as pd

from compositional.papers.rules import overall

_OUTCOMES = {
    "reproduced": "holds",
    "not reproduced": "fails",
    "inconclusive": "is undecided",
    "not tested": "could not be tested",
}


def told(verdicts: pd.DataFrame, name: str, yes: str, no: str) -> str:
    """One claim's one verdict. `yes` is a clause that can follow "whether", and `no` a sentence."""
    cases = verdicts.loc[verdicts["name"] == name, "verdict"]
    held, tested = (cases == "reproduced").sum(), (cases != "not tested").sum()
    statement = yes[0].upper() + yes[1:]
    failed = (cases == "not reproduced").sum()
    against = f": {failed} of {tested} tests ruled it out" if failed else ""
    mixed = f"It is undecided whether {yes}{against}."
    if held and failed:
        mixed = (
            f"The tests disagree on whether {yes}: of {tested}, {held} for and {failed} against."
        )
    elif held:
        mixed = f"{statement} (in {held} of {tested} tests; undecided in {tested - held})."
    return {
        "reproduced": f"{statement}.",
        "not reproduced": no,
        "inconclusive": mixed,
        "not tested": f"It could not be tested whether {yes}.",
    }[overall(cases)[0]]


def by_variant(verdicts: pd.DataFrame, name: str) -> str:
    """How one claim fares in each of its variants, such as the token that is patched."""
    rows = verdicts[verdicts["name"] == name].groupby("variant", sort=False)["verdict"]
    return " ".join(f"*{variant.capitalize()}*: {overall(cases)[1]}" for variant, cases in rows)


def here(verdicts: pd.DataFrame, name: str) -> str:
    """What lies behind that claim's cases on the model of this build, which is the first."""
    rows = verdicts[(verdicts["name"] == name) & (verdicts["task"] == verdicts["task"].iloc[0])]
    return " ".join(
        f"{f'*{row.variant.capitalize()}*: it' if row.variant else 'Here it'}"
        f" **{_OUTCOMES[row.verdict]}**. {row.note}"
        for row in rows.itertuples()
    )


def in_turn(verdicts: pd.DataFrame, *names: str) -> list[str]:
    """A paragraph for each claim."""
    statements = verdicts.groupby("name")["statement"].first()
    return [f"**{statements[name]}** {here(verdicts, name)}" for name in names]
