"""Chains from whatever a call was given: a file, a DataFrame, any iterable, or nothing."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from compositional.core import arguments
from compositional.data.chains import layouts, reading
from compositional.data.chains.chain import Chain, built_in
from compositional.data.chains.columns import REQUIRED
from compositional.data.chains.reading import Hops, Reading
from compositional.data.chains.tables import Row
from compositional.errors import InputError

Chains = str | Path | pd.DataFrame | Iterable[Chain | Mapping[str, Any]] | None


def chains_from(given: Any, labelled: bool = True, hops: Hops = 2) -> list[Chain]:
    return reading_from(given, labelled, hops).chains


def reading_from(given: Any, labelled: bool = True, hops: Hops = 2) -> Reading:
    """The chains that have one of those numbers of hops, and a count of the rest."""
    wanted = reading.wanted_hops(hops)
    if given is None:
        if 2 not in wanted:
            raise InputError("The built-in chains have two hops. For more, give a file of chains.")
        return Reading(built_in(), {})
    if isinstance(given, str | os.PathLike):
        return reading.from_file(arguments.path("chains", given), labelled, wanted)
    if isinstance(given, pd.DataFrame):
        return reading.from_rows(_rows(given, labelled), labelled, wanted, "chains")

    items = _items([given] if isinstance(given, Chain) else given)
    if all(isinstance(item, Chain) for item in items):
        found = _of_chains(items, wanted)
    else:
        rows = (Row(f"item {at}", _record(item)) for at, item in enumerate(items))
        found = reading.from_rows(rows, labelled, wanted, "chains")
    if labelled and not all(step.target.name for chain in found.chains for step in chain.steps):
        raise InputError("Some chains lack a bridge or an answer. Only a label-free repair may.")
    return found


def _rows(frame: pd.DataFrame, labelled: bool) -> Iterator[Row]:
    layouts.checked_heading(frame.columns, labelled, "chains")
    names = list(frame.columns)
    values = frame.astype(object).where(frame.notna(), None).to_numpy()
    for label, row in zip(frame.index, values, strict=True):
        yield Row(f"row {label}", dict(zip(names, row, strict=True)))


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


def _of_chains(chains: list[Chain], hops: tuple[int, ...]) -> Reading:
    """They keep their ids, unless two share one."""
    if len({chain.id for chain in chains}) < len(chains):
        chains = [replace(chain, id=number) for number, chain in enumerate(chains, 1)]
    kept, passed = [], []
    for at, chain in enumerate(chains):
        try:
            if chain.hops in hops:
                kept.append(reading.within_limit(chain))
            else:
                passed.append((f"item {at}", reading.unwanted(chain.hops)))
        except ValueError as error:
            raise InputError(f"chains, item {at}: {error}.") from None
    return reading.accounted(kept, passed, hops, "chains")
