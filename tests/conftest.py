import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings as hypothesis_settings

from compositional import Sizes, generate
from compositional.core.hardware import Hardware
from compositional.seq2seq.experiments.settings import Settings
from compositional.seq2seq.methods.masks import Probing
from compositional.seq2seq.methods.training import Training
from compositional.seq2seq.model.transformer import Architecture

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
hypothesis_settings.load_profile("seeded")
torch.set_num_threads(1)  # Tiny models gain nothing from more, and this starts no workers.


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPOSITIONAL_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("COMPOSITIONAL_SCALE", raising=False)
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


@pytest.fixture(scope="session")
def tiny():
    """Settings under which a whole experiment takes seconds."""
    size = Architecture(width=32, feed_forward=32, layers=1, dropout=0.0)
    training = Training(steps=6, batch_size=8, rate=1e-3, warm_up=2, cool_down=2)
    return Settings(
        name="tiny",
        sizes=Sizes(train=1500, dev=20, test=20, gen=50, concepts=60),
        architecture={"mt": size, "sp": size},
        training={"mt": training, "sp": training},
        probing=Probing(steps=4, batch_size=8, rate=1.0, check_every=2),
        mask_controls=("mt",),
        validated=10,
        evaluated=20,
        fitted=40,
        probed=20,
        scrubbed={"test": 5, "gen": 8},
        widths=(16, 32),
        decoded=3,
    )


@pytest.fixture(scope="session")
def corpus(tiny):
    return generate(tiny.sizes)
