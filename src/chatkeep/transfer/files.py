"""The files that an import reads, in folders and zips too, and the file that an export writes."""

import contextlib
import functools
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, NamedTuple, TypeVar

from chatkeep.history.files.uploads import check_file_size
from chatkeep.model import limits
from chatkeep.model.errors import InvalidRequest, LimitExceeded, NotFound
from chatkeep.transfer.members import Members

P = TypeVar("P", bound=PurePath)

READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, zlib.error, NotImplementedError, UnicodeError, InvalidRequest)

_BUFFER_BYTES = 256 * limits.KIB
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_CONVERSATIONS = re.compile(r"conversations([-_]\d+)?\.jsonl?")
_ACCOUNT_FILES = {"user.json", "users.json", "export_manifest.json", "chat.html"}


class InputFile(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes]]
    must_hold_chats: bool
    beside: tuple[Members, PurePath] | None = None  # The zip or folder that it came in, and its own folder in that.


class Failure(NamedTuple):
    where: str
    cause: str


class Upload(NamedTuple):
    """A file that is open already, and may have no name on disk."""

    name: str
    stream: IO[bytes]


class Inputs:
    """What the paths hold. Zips are read in place."""

    def __init__(self, paths: Iterable[Path | Upload]) -> None:
        self.files: list[InputFile] = []
        self.failures: list[Failure] = []
        self.passed_over = 0
        self._zips = contextlib.ExitStack()
        for path in paths:
            if isinstance(path, Path) and path.is_dir():
                self._add_folder(path)
            else:
                self._add_file(path, True)

    def close(self) -> None:
        self._zips.close()

    def _add_folder(self, folder: Path) -> None:
        def note(error: OSError) -> None:
            self.failures.append(Failure(error.filename, describe(error)))

        found = [
            Path(top, name).relative_to(folder) for top, _, names in os.walk(folder, onerror=note) for name in names
        ]
        chosen = self._choose(found, (*_JSON_SUFFIXES, ".zip"))
        members = Members(set(found).difference(chosen), functools.partial(_open_in_folder, folder))
        for path in chosen:
            self._add_file(folder / path, bool(_CONVERSATIONS.fullmatch(path.name)), (members, path.parent))

    def _add_file(
        self, file: Path | Upload, must_hold_chats: bool, beside: tuple[Members, PurePath] | None = None
    ) -> None:
        name = str(file) if isinstance(file, Path) else file.name

        def open_file() -> IO[bytes]:
            if isinstance(file, Path):
                return file.open("rb", _BUFFER_BYTES)
            os.lseek(file.stream.fileno(), 0, os.SEEK_SET)
            return os.fdopen(os.dup(file.stream.fileno()), "rb", _BUFFER_BYTES)

        try:
            if isinstance(file, Path) and (not file.is_file() or _is_open_store(file)):
                raise InvalidRequest("This is not an export file. Save a pipe's output to a file first.")
            with open_file() as stream:
                is_zip, size = stream.read(2) == b"PK", os.fstat(stream.fileno()).st_size
            if is_zip:
                self._add_zip(name, self._zips.enter_context(open_file()), size, must_hold_chats)
            else:
                self.files.append(InputFile(name, size, open_file, must_hold_chats, beside))
        except READ_ERRORS as error:
            self.failures.append(Failure(name, describe(error)))

    def _add_zip(self, where: str, stream: IO[bytes], size: int, must_hold_chats: bool) -> None:
        # zipfile has no public way to tell this before it has made an object of each name.
        end_record = zipfile._EndRecData(stream)  # type: ignore[attr-defined]
        if end_record and end_record[zipfile._ECD_SIZE] > limits.ZIP_DIRECTORY_BYTES:  # type: ignore[attr-defined]
            limit = f"{limits.ZIP_DIRECTORY_BYTES // limits.MIB} MiB"
            raise LimitExceeded(f"The zip's list of files is over the limit of {limit}. Unpack it yourself.")
        archive = self._zips.enter_context(zipfile.ZipFile(stream))
        members = {PurePosixPath(one.filename): one for one in archive.infolist() if one.filename and not one.is_dir()}
        chosen = {name: members[name] for name in self._choose(list(members), _JSON_SUFFIXES)}
        if must_hold_chats and not chosen:
            raise InvalidRequest("The zip holds no JSON file. If it holds other zips, unpack it first.")
        # zipfile counts a member's real bytes, and fails it at its declared size, so a lie gains nothing.
        if sum(member.file_size for member in chosen.values()) > limits.UNPACKED_BYTES:
            limit = f"{limits.UNPACKED_BYTES // limits.GIB} GiB"
            raise LimitExceeded(f"The zip's JSON unpacks to more than the limit of {limit}. Unpack it yourself.")
        for member in chosen.values():
            _check_packing(member)

        def open_member(path: PurePath) -> IO[bytes]:
            _check_packing(member := members[PurePosixPath(path)])
            check_file_size(member.file_size)
            return archive.open(member)

        # Pictures hardly shrink, so a real export of any size fits.
        others = Members(members.keys() - chosen.keys(), open_member, size + limits.UNPACKED_BYTES)
        for name, member in chosen.items():
            opener = functools.partial(archive.open, member)
            is_main = bool(_CONVERSATIONS.fullmatch(name.name))
            self.files.append(InputFile(f"{where}/{name}", member.file_size, opener, is_main, (others, name.parent)))

    def _choose(self, paths: list[P], suffixes: tuple[str, ...]) -> list[P]:
        """In an account's export only the conversations count: an upload beside them may look like a chat too."""
        exports = {path.parent for path in paths if _CONVERSATIONS.fullmatch(path.name)}
        exports &= {path.parent for path in paths if path.name in _ACCOUNT_FILES}
        chosen = [
            path
            for path in sorted(paths)
            if path.suffix.lower() in suffixes
            and not any(part == "__MACOSX" or (part.startswith(".") and part != "..") for part in path.parts)
            and (_CONVERSATIONS.fullmatch(path.name) or exports.isdisjoint(path.parents))
        ]
        self.passed_over += len(paths) - len(chosen)
        return chosen


def _check_packing(member: zipfile.ZipInfo) -> None:
    # Other methods are unpacked in steps of any size.
    if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InvalidRequest("The zip is encrypted, or not packed with deflate. Unpack it yourself.")


def _open_in_folder(folder: Path, path: PurePath) -> IO[bytes]:
    """Links to folders were not followed when it was listed."""
    file = folder / path
    if file.is_symlink() or not file.is_file() or _is_open_store(file):
        raise InvalidRequest("It is a link, a device or a store, and not a file of the export.")
    check_file_size(file.stat().st_size)
    return file.open("rb")


def existing_paths(paths: Iterable[str | os.PathLike[str]]) -> list[Path]:
    found = [Path(path).expanduser() for path in paths]
    for path in found:
        if not os.path.lexists(path):
            raise NotFound(f"There is no file or folder {path}.")
    return found


def describe(error: Exception) -> str:
    if isinstance(error, InvalidRequest):
        return error.message
    if isinstance(error, OSError):
        return f"It cannot be read: {error.strerror or type(error).__name__}."
    return "The zip is damaged or cut short. Download it again."


@contextlib.contextmanager
def whole_file(destination: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that only its owner can read, and that takes its name once all of it is on disk."""
    path = Path(destination).expanduser().resolve()
    try:
        if path.exists() and (not path.is_file() or _is_open_store(path)):
            raise InvalidRequest(f"{destination} is a folder, a device or a store. Give the name of a file.")
        descriptor, partial = tempfile.mkstemp(".partial", ".chatkeep-", path.parent)
        try:
            with os.fdopen(descriptor, "wb") as stream:
                yield stream
                stream.flush()
                os.fsync(descriptor)
            Path(partial).replace(path)
        finally:
            Path(partial).unlink(missing_ok=True)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {destination}: {error.strerror}.") from error


def _is_open_store(path: Path) -> bool:
    """Told by name, since closing a SQLite file drops some of this process's locks on it."""
    return Path(re.sub(r"-(wal|shm)$", "", str(path.resolve())) + "-wal").exists()
