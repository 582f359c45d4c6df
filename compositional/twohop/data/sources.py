"""Chains from whatever a call was given: a file, a DataFrame, any iterable, or nothing."""

import os
from collections.abc import Iterable, Mapping, Sized
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.errors import InputError
from compositional.twohop.data import reading
from compositional.twohop.data.cells import REQUIRED, UNLABELLED
from compositional.twohop.data.chains import Chain, built_in
from compositional.twohop.data.rows import Row, check_columns

Chains = str | Path | pd.DataFrame | Iterable[Chain | Mapping[str, Any]] | None


def chains_from(given: Any, labelled: bool = True) -> list[Chain]:
    if given is None:
        return built_in()
    if isinstance(given, str | os.PathLike):
        return reading.read_chains(arguments.path("chains", given), labelled)
    required = REQUIRED if labelled else UNLABELLED
    if isinstance(given, pd.DataFrame):
        check_columns(given.columns, required, "chains")
        records = given.astype(object).where(given.notna(), None).to_dict("records")
        places = (f"row {label}" for label in given.index)
        return reading.from_rows(map(Row, places, records), required, "chains")

    items = _items([given] if isinstance(given, Chain) else given)
    if all(isinstance(item, Chain) for item in items):
        chains = _numbered(items)
    else:
        rows = (Row(f"item {at}", _record(item)) for at, item in enumerate(items))
        chains = reading.from_rows(rows, required, "chains")
    if labelled and not all(chain.bridge.name and chain.answer.name for chain in chains):
        raise InputError("Some chains lack a bridge or an answer. Only a label-free repair may.")
    return chains


def _items(given: Any) -> list[Any]:
    if not isinstance(given, Iterable) or isinstance(given, bytes | Mapping):
        raise arguments.refusal("chains", "a path, a DataFrame, or a list of chains", given)
    if not isinstance(given, Sized):  # It may never end.
        given = list(islice(given, reading.MAX_ROWS + 1))
        if len(given) > reading.MAX_ROWS:
            raise InputError(f"chains has more than the limit of {reading.MAX_ROWS:,}.")
    if not (items := list(given)):
        raise InputError("chains is empty. Give one or more, or None for the built-in ones.")
    return items


def _record(item: Any) -> Any:
    """What `from_rows` reads, or the error that it should report."""
    if hasattr(item, "_asdict"):  # As from a DataFrame's itertuples.
        return item._asdict()
    if isinstance(item, tuple | list) and len(item) == len(REQUIRED):
        return dict(zip(REQUIRED, item, strict=True))
    if isinstance(item, Chain | Mapping):
        return item
    return ValueError(f"it is not a Chain, a dict, or a tuple of {', '.join(REQUIRED)}")


def _numbered(chains: list[Chain]) -> list[Chain]:
    for at, chain in enumerate(chains):
        try:
            reading.within_limit(chain)
        except ValueError as error:
            raise InputError(f"chains, item {at}: {error}.") from None
    if len({chain.id for chain in chains}) == len(chains):
        return chains
    return [replace(chain, id=number) for number, chain in enumerate(chains, 1)]
