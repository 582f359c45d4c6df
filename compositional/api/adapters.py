"""What a record says of an adapter: its base, and the chains that it was fitted on."""

import pandas as pd

from compositional.core.files import Record
from compositional.models.pretrained.model import Model

_IDENTITY = ["subject", "bridge", "answer"]


def described(model: Model) -> Record:
    """The model's `description`, and if it is an adapter, its `base`."""
    origin = model.origin
    if not origin.adapters:
        return {"description": model.describe()}
    base = origin.folder.name if origin.folder else origin.base
    return {"description": f"{model.name}, an adapter on {base}", "base": base}


def fitted(model: Model, items: pd.DataFrame) -> list[int] | None:
    """The numbers of the items that `repair` fitted the model's adapters to fix.

    It is None if some adapter has no readable repairs.csv beside it, since that is then unknown.
    """
    tables = []
    for adapter in model.origin.adapters:
        path = adapter.folder.with_name("repairs.csv")
        columns = [*_IDENTITY, "test", "prompt"]
        try:
            tables.append(pd.read_csv(path, usecols=columns, dtype=str, keep_default_na=False))
        except (OSError, ValueError):
            return None
    # The quote kept a spreadsheet from running the cell.
    edited = (
        pd.concat(tables).query("test == 'correction'").replace(r"^'(?=[=+\-@])", "", regex=True)
    )
    facts = set(edited[edited["subject"] != ""][_IDENTITY].itertuples(index=False))
    same_facts = [each in facts for each in items[_IDENTITY].itertuples(index=False)]
    same_prompt = items["composed_prompt"].isin(edited["prompt"])
    return items.loc[same_prompt | pd.Series(same_facts, index=items.index), "chain"].tolist()
