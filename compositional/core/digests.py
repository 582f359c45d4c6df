"""Hashes of values and of code, which are the same in every process."""

import ast
import functools
import hashlib
import json
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np
import torch

_ROOT = Path(__file__).parents[2]


def digest(value: Any) -> str:
    """A hash of JSON values, dataclasses and tensors."""
    tensors: dict[int, list[object]] = {}  # One edit may come with hundreds of prompts.

    def plain(item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            if id(item) not in tensors:
                content = hashlib.sha256(item.detach().cpu().numpy().tobytes()).hexdigest()
                tensors[id(item)] = [content, list(item.shape), str(item.dtype)]
            return tensors[id(item)]
        if isinstance(item, np.generic):
            return item.item()
        if isinstance(item, torch.dtype):
            return str(item)
        if isinstance(item, torch.device):  # With no index: a job may resume on another card.
            return item.type
        if is_dataclass(item) and not isinstance(item, type):
            return {field.name: getattr(item, field.name) for field in fields(item)}
        raise TypeError(f"{type(item).__name__} cannot be part of a cache key")

    text = json.dumps(value, sort_keys=True, default=plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@functools.cache
def code_digest(module: str) -> str:
    """A hash of a module's code and its imports', blind to comments and docstrings."""
    return digest(reached(module))


def reached(module: str) -> dict[str, str]:
    """By name, the code of a module and of all that it imports from this package, however."""
    code: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        if name in code or not (path := _file(name)):
            continue
        tree = ast.parse(path.read_bytes())
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for node in ast.walk(tree):
            waiting += _imported(node, package)
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                node.value.value = None
        code[name] = ast.dump(tree)
    return code


def _imported(node: ast.AST, package: str) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        source = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            # A name that is no module is defined in the source, or re-exported by it.
            yield inner if _file(inner := f"{source}.{alias.name}") else source


def _file(module: str) -> Path | None:
    if module.partition(".")[0] != "compositional":
        return None
    stem = _ROOT.joinpath(*module.split("."))
    # Where file names ignore case, `Study` must not be taken for the module `study`.
    paths = (stem / "__init__.py", stem.with_suffix(".py")) if module.islower() else ()
    return next((path for path in paths if path.exists()), None)
