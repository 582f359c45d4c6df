"""A result's charts, as files for a paper. The display layer is imported only to draw."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compositional.core import arguments
from compositional.core.files import csv_bytes, write_together
from compositional.core.progress import say
from compositional.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame

FORMATS = ("svg", "pdf", "png")

Formats = str | Iterable[str] | None


@dataclass(frozen=True, eq=False, repr=False)
class Figure:
    """One chart of a result. It draws itself in a notebook.

    - `chart`: the Altair chart. To restyle it, use `dataclasses.replace(figure, chart=…)`.
    - `table`: a DataFrame of what it draws, unrounded.
    """

    chart: Any
    table: "DataFrame"

    def save(self, path: str | Path) -> None:
        """Write the chart as `NAME.svg`, `NAME.pdf` or `NAME.png`, with `NAME_data.csv`."""
        path = arguments.path("path", path)
        extension = path.suffix[1:].lower()
        if extension not in FORMATS or path.is_dir():
            raise arguments.refusal("path", "a file ending in .svg, .pdf or .png", path.name)
        folder = arguments.folder("The folder of path", path.parent)
        files = {path.name: self._drawn(extension), f"{path.stem}_data.csv": csv_bytes(self.table)}
        write_together(folder, files)

    def _drawn(self, extension: str) -> bytes:
        from compositional.display import theme

        return theme.picture(self.chart, extension)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from compositional.display import theme

        return theme.bundle(self.chart)

    def __repr__(self) -> str:
        return f"A figure: {self.chart.description}"


def formats(given: Formats) -> list[str]:
    """From "svg", "svg,pdf" or ["svg", "pdf"]."""
    if given is None:
        return []
    parts = [given] if isinstance(given, str) else arguments.listed("figures", given, "formats")
    joined = ",".join(arguments.text("figures", part) for part in parts)
    words = [word.strip(". ") for word in joined.split(",")]
    if parts and not any(words):
        raise InputError(f"figures names no format. Use {', '.join(FORMATS)}.")
    chosen = [arguments.choice("figure format", word, FORMATS) for word in words if word]
    return list(dict.fromkeys(chosen))


def write_result(
    folder: Path, files: Mapping[str, bytes], figures: Mapping[str, Figure], extensions: list[str]
) -> None:
    """Write a result's files, and its figures/ in those formats."""
    files = dict(files)
    if extensions:
        for name, figure in figures.items():
            for extension in extensions:
                files[f"figures/{name}.{extension}"] = figure._drawn(extension)
            files[f"figures/{name}_data.csv"] = csv_bytes(figure.table)
    write_together(folder, files)

    # Others could pass for this result's. But they may be the user's own, and so are not deleted.
    there = sorted(path.name for path in folder.expanduser().glob("figures/[!.]*"))
    stale = [name for name in there if f"figures/{name}" not in files]
    if stale:
        more = f" and {len(stale) - 3:,} more" if len(stale) > 3 else ""
        say(f"{folder / 'figures'} still has {', '.join(stale[:3])}{more} from before this result.")
