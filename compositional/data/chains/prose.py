"""Model-written passages of ordinary text. An edit spares `fit`, and is scored on `check`."""

import tomllib
from pathlib import Path

PROSE = tomllib.loads(Path(__file__).with_name("prose.toml").read_text(encoding="utf-8"))
