import importlib
import os
from importlib.util import find_spec
from pathlib import Path

import platformdirs
import pytest
import torch

from compositional.core.hardware import Hardware

pytest_plugins = [
    f"tests.fixtures.{name}"
    for name in ("pretrained", "twohop", "editing", "seq2seq", "world", "browser")
]

if find_spec("hypothesis"):  # A GPU's host may lack it, and tests/devices does without.
    import hypothesis

    hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
    hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)  # Tiny models gain nothing from more, and this starts no workers.


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(platformdirs, "user_data_path", lambda _: tmp_path / "cache" / "data")
    for name in ("SCALE", "MODEL", "DTYPE", "DEVICE", "CACHE_GB"):
        monkeypatch.delenv(f"COMPOSITIONAL_{name}", raising=False)
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def authors():
    """The folder with a cut of Kumon and Yanaka's data."""
    if "COMPOSITIONAL_DATA" not in os.environ:
        pytest.skip("COMPOSITIONAL_DATA does not name a folder of public data")
    return Path(os.environ["COMPOSITIONAL_DATA"]) / "cg_interp"


@pytest.fixture(scope="session")
def cpu():
    return Hardware(torch.device("cpu"), torch.float32)


@pytest.fixture
def tool(monkeypatch):
    """Imports a script of tools/ by its name."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "tools")
    return importlib.import_module
