"""The version of each stored format. A release opens its own, and every earlier one."""

from typing import Any

from compositional.errors import InputError

RELEASE = "0.1.0"  # Here, and not in the metadata, so that a clone runs without being installed.
VERSIONS = {
    "data folder": 1,
    "tables": 2,
    "comparison": 1,
    "adapter": 1,
    "run": 1,
    "recorded run": 1,
    "world": 1,
    "eraser": 1,
    "subnetwork": 1,
}


def check_version(kind: str, record: dict[str, Any], where: object) -> None:
    version = record.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{where} has no format_version, so it is not a {kind} of this package.")
    if version > VERSIONS[kind]:
        raise InputError(f"{where} is from a later release. Upgrade compositional to open it.")
