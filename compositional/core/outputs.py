"""The one way to write a folder of results, so that nothing of the user's is lost.

A hidden manifest in the folder has the digest of each file that a command wrote there. A later run
of that command replaces those files, all together, and no others.
"""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from compositional.core import arguments
from compositional.core.files import Record, json_bytes, write_text
from compositional.errors import InputError

_PREFIX = ".compositional-"
_LITTER = (".DS_Store", "._", "Thumbs.db", "desktop.ini", ".directory", "lost+found", ".gitkeep")
# These two study the same models. They have one file in common, in which each keeps its rows.
_SHARES_WITH = {"generalize": "scrub", "scrub": "generalize"}
SHARED_FILE = "constructions.csv"


class Output:
    """A folder, and the command that is to write it.

    `inputs` are the files and folders that the command read, which it never replaces.
    `covers` says what was run, as in `{"task": ["mt"], "seed": [0]}`. An earlier output is replaced
    only by one that covers as much.
    """

    def __init__(
        self,
        folder: str | Path,
        command: str,
        *,
        inputs: Iterable[str | Path | None] = (),
        covers: Mapping[str, Collection[str | int]] | None = None,
    ) -> None:
        self.folder = arguments.folder("folder", folder)
        self.command = command
        self.inputs = list(inputs)
        self.covers = covers or {}

    def check(self) -> None:
        """Refuse a folder that cannot be written without loss. Call it before any slow work."""
        parents = self.folder.resolve().parents
        nearest = next(path for path in (self.folder, *parents) if path.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise InputError(f"{self.folder} cannot be written to: {error.strerror}.") from None
        self._earlier_files()

    def claim(self) -> None:
        """Check the folder and mark it as this command's, which may then keep work in it."""
        self.check()
        if not self._manifest().exists():
            write_text(self._manifest(), _manifest_text(covers={}))

    def has(self, name: str) -> bool:
        """Whether the earlier output has a file of this name, which a new one would replace."""
        return name in self._earlier_files()

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace the earlier output with these files, by their paths inside the folder."""
        with self.staged() as stage:
            for name, content in files.items():
                (stage / name).parent.mkdir(parents=True, exist_ok=True)
                (stage / name).write_bytes(content)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Give an empty folder. Its content replaces the earlier output if the block succeeds."""
        from filelock import FileLock

        self.check()
        is_new = not self.folder.exists()
        self.folder.resolve().mkdir(parents=True, exist_ok=True)
        # Inside the folder, since only a move within one disk is a single step.
        scratch = self.folder / f"{_PREFIX}partial"
        lock = self.folder / f"{_PREFIX}lock"
        try:
            with FileLock(lock):
                shutil.rmtree(scratch, ignore_errors=True)  # That of a run which was killed.
                try:
                    (scratch / "new").mkdir(parents=True)
                    yield scratch / "new"
                    self._swap(scratch)
                    shutil.rmtree(scratch / "old", ignore_errors=True)
                finally:
                    if not any(scratch.glob("old/*")):  # Files that could not be put back stay.
                        shutil.rmtree(scratch, ignore_errors=True)
                    with suppress(OSError):
                        lock.unlink()
        except BaseException as error:
            if is_new:
                with suppress(OSError):
                    self.folder.rmdir()
            # A full disk names no file, and a staged one would mean nothing to the user.
            if isinstance(error, OSError) and _PREFIX in str(error.filename or _PREFIX):
                error.filename = str(self.folder)
            raise

    def _swap(self, scratch: Path) -> None:
        """All the old files leave before any new one comes, so even a kill cannot mix them.

        The command's record, without which no result is read, leaves first and comes last.
        """
        new, old = scratch / "new", scratch / "old"
        earlier = self._earlier_files()
        written = {path.relative_to(new).as_posix(): _digest(path) for path in _files(new)}
        for name in written.keys() - earlier.keys():
            path = self.folder / name
            is_same = path.is_file() and _digest(path) == written[name]
            is_in_a_file = any((self.folder / above).is_file() for above in Path(name).parents)
            if is_in_a_file or (os.path.lexists(path) and not is_same):
                raise self._refusal(f"has a file in the way of {name}, and it is not this output's")
            if is_same:
                earlier[name] = written[name]

        def is_record(path: Path) -> bool:
            return path.name == f"{self.command}.json"

        def set_manifest(text: str) -> None:
            (scratch / "manifest").write_text(text, encoding="utf-8")
            os.replace(scratch / "manifest", self._manifest())

        old.mkdir()
        with ExitStack() as undo:

            def move(source: Path, target: Path) -> None:
                undo.callback(_move_back, source, target)
                os.replace(source, target)

            before = self._read_manifest()
            if self._manifest().exists():
                copy = shutil.copy2(self._manifest(), scratch / "earlier manifest")
                undo.callback(shutil.move, copy, self._manifest())
            else:
                undo.callback(self._manifest().unlink, missing_ok=True)
            # After a kill, the next run must know the files of both outputs as its own.
            set_manifest(_manifest_text(earlier, written, covers=before["covers"]))
            leaving = _whole_folders(self.folder, {self.folder / name for name in earlier})
            for number, path in enumerate(sorted(leaving, key=is_record, reverse=True)):
                move(path, old / str(number))
            for path in sorted(_arriving(new, self.folder), key=is_record):
                move(path, self.folder / path.relative_to(new))
            set_manifest(_manifest_text(written, covers=self.covers))
            undo.pop_all()

    def _earlier_files(self) -> dict[str, str]:
        """The digests of the files that a new output would replace, if none would be a loss."""
        self._check_owner()
        manifest = self._read_manifest()
        if other := _SHARES_WITH.get(self.command):
            others = Output(self.folder, other)._read_manifest()["files"].get(SHARED_FILE)
            if others:
                manifest["files"].setdefault(SHARED_FILE, []).extend(others)
        there = [name for name in manifest["files"] if (self.folder / name).is_file()]
        if not there:
            return {}
        inputs = _input_files(self.inputs)
        for name in there:
            if any(map((self.folder / name).samefile, inputs)):
                raise self._refusal(f"has {name}, which is an input of this run")
        earlier = {name: _digest(self.folder / name) for name in there}
        for name, digest in earlier.items():
            if digest not in manifest["files"][name]:
                raise self._refusal(f"has {name}, which was changed after {self.command} wrote it")
        for kind, values in self.covers.items():
            for value in manifest["covers"].get(kind, []):
                if value not in values:
                    raise self._refusal(
                        f"has results for the {kind} {value}, and this run has none"
                    )
        return earlier

    def _check_owner(self) -> None:
        owners = {path.stem.removeprefix(_PREFIX) for path in self.folder.glob(f"{_PREFIX}*.json")}
        if owners & {self.command, _SHARES_WITH.get(self.command)}:
            return
        names = sorted(path.name for path in self.folder.glob("*"))
        names = [name for name in names if not name.startswith((*_LITTER, _PREFIX, f".{_PREFIX}"))]
        if names and owners:
            raise self._refusal(f"holds the output of {min(owners)}")
        if f"{self.command}.json" in names:
            raise self._refusal(
                f"has no {self._manifest().name}, perhaps because an earlier release wrote it, so"
                " its files cannot be told from yours"
            )
        if names:
            raise self._refusal(f"has files that {self.command} did not write, such as {names[0]}")

    def _manifest(self) -> Path:
        return self.folder / f"{_PREFIX}{self.command}.json"

    def _read_manifest(self) -> Record:
        if not self._manifest().exists():
            return {"files": {}, "covers": {}}
        with suppress(ValueError, LookupError, TypeError):
            manifest = json.loads(self._manifest().read_bytes())
            files, covers = dict(manifest["files"]), dict(manifest["covers"])
            if not any(Path(name).anchor or ".." in Path(name).parts for name in files):
                return {"files": files, "covers": covers}
        raise self._refusal(f"has a damaged {self._manifest().name}")

    def _refusal(self, problem: str) -> InputError:
        return InputError(
            f"The folder {self.folder} {problem}. Nothing was written. Choose a new or empty one."
        )


def _manifest_text(*outputs: dict[str, str], covers: Mapping[str, Collection[object]]) -> str:
    """Each output has its files' digests by name. A file has two only during a swap."""
    files: dict[str, list[str]] = {}
    for output in outputs:
        for name, digest in sorted(output.items()):
            files.setdefault(name, []).append(digest)
    listed = {kind: sorted(set(values), key=str) for kind, values in covers.items()}
    return json_bytes({"files": files, "covers": listed}).decode()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _files(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def _input_files(inputs: Iterable[str | Path | None]) -> list[Path]:
    """A folder stands for the files directly in it. An output may well be in a subfolder."""
    paths = [Path(os.path.expanduser(each)) for each in inputs if each]
    inside = [file for path in paths if os.path.isdir(path) for file in path.iterdir()]
    return [path for path in paths + inside if os.path.isfile(path)]


def _whole_folders(folder: Path, files: set[Path]) -> Iterator[Path]:
    """The files, with a subfolder in place of its content where it has nothing else."""
    above = {parent for path in files for parent in path.parents}
    for path in list(folder.iterdir()):
        if path in files:
            yield path
        elif path in above:
            content = {path, *path.rglob("*")}
            if content <= files | above and not any(each.is_symlink() for each in content):
                yield path
            else:
                yield from _whole_folders(path, files)


def _arriving(source: Path, target: Path) -> Iterator[Path]:
    """What must move from `source` to `target`: whole subfolders, where the target lacks them."""
    for path in sorted(source.iterdir()):
        if path.is_dir() and (target / path.name).is_dir():
            yield from _arriving(path, target / path.name)
        else:
            yield path


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):  # Otherwise the move was interrupted before it was made.
        os.rename(target, source)


def shared_name(name: str | os.PathLike[str]) -> str:
    """A file or a folder as a shared record names it: with none of the folders above it."""
    return Path(os.path.abspath(os.path.expanduser(name))).name
