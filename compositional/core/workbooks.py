"""Read the sheets of an .xlsx workbook."""

import datetime
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compositional.errors import InputError

_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # The second holds .xls, or a locked .xlsx.


def is_workbook(content: bytes) -> bool:
    return content.startswith((_ZIP, _OLE))


def sheets_of(path: Path, content: bytes, megabytes: int) -> Iterator[tuple[str, Iterator[list]]]:
    """The name and the rows of each sheet that is not hidden or empty, from its row 1.

    A formula gives the value that was saved with it. An error, such as #N/A, gives "".
    """
    from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum

    try:
        if content.startswith(_ZIP):
            parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
            if sum(part.file_size for part in parts) > megabytes * 10**6:
                raise InputError(f"{path} unpacks to more than the limit of {megabytes} MB.")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for about in workbook.sheets_metadata:
            visible = about.visible == SheetVisibleEnum.Visible
            if visible and (sheet := workbook.get_sheet_by_name(about.name)).height:
                yield about.name, sheet.iter_rows()
    except PasswordError:
        raise InputError(f"{path} has a password. Save a copy without one.") from None
    except (CalamineError, zipfile.BadZipFile, NotImplementedError) as error:
        raise InputError(
            f"{path} cannot be read as a workbook: {error}. If it is an archive, unpack it. If it"
            " has a password, save a copy without one."
        ) from None


def text(value: Any) -> str:
    """A cell as it would be typed. A workbook keeps 1947 as 1947.0, and a date as a day."""
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime.date) and not isinstance(value, datetime.datetime):
        return f"{value.day} {value:%B %Y}"
    return str(value)
