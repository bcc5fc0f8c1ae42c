"""Locks that hold whatever else this process does with the store's files.

SQLite uses POSIX locks, which belong to the process: closing any descriptor of a file cancels them all, and another
copy of SQLite in the process, such as Python's `sqlite3`, does not see them. That copy would take itself for the last
connection, and delete the log. Linux's open-file-description locks have neither flaw, and conflict with POSIX locks
even within a process. So we hold those too, on the bytes that https://sqlite.org/walformat.html names.
"""

import os
import struct
import sys
import threading
from pathlib import Path

import apsw

if sys.platform == "linux":
    import fcntl

_Range = tuple[int, int]  # The first byte, and how many.

_CONNECTED: _Range = (0x40000002, 510)  # In the database file. All others are in the `-shm` file.
_INDEX_IN_USE: _Range = (128, 1)
_WRITING: _Range = (120, 1)
_FIRST_READ_MARK: _Range = (123, 1)  # A checkpoint needs it to copy pages into the database file.
_QUEUE_AND_WRITING: _Range = (119, 2)  # SQLite does not use byte 119, so Chatkeep's writers queue on it.
_FLOCK = struct.Struct("hhqqi4x")

_open: dict[tuple[int, int], "_LinuxLocks"] = {}
_opening = threading.Lock()


class StoreLocks:
    """Where there are no such locks, SQLite's own have to do."""

    def lock_writing(self) -> bool:
        """Before a write or a checkpoint. False: another is under way."""
        return True

    def hold_write_lock(self) -> bool:
        """Once SQLite has its write lock. False: it has lost it already."""
        return True

    def unlock_writing(self) -> None:
        pass

    def hold_snapshot(self) -> None:
        """Keep checkpoints from changing the pages under a long read."""

    def release_snapshot(self) -> None:
        pass

    def close_with(self, connection: apsw.Connection) -> None:
        """Close a store's last connection."""
        connection.close()


class _LinuxLocks(StoreLocks):
    """One for each file in the process. Closing its descriptors cancels POSIX locks too, so that is left for last."""

    def __init__(self, path: Path) -> None:
        self._users = self._snapshots = 0
        self._writing = threading.Lock()
        self._counting = threading.Lock()
        self._index_path = Path(f"{path}-shm")
        self._index = self._open_index()
        self._file = os.open(path, os.O_RDONLY)

    @property
    def is_unused(self) -> bool:
        """By any connection of any program: the last to close deletes the `-shm` file."""
        return not self._users and not self._index_path.exists()

    def join(self) -> None:
        if not self._users:
            if not os.fstat(self._index).st_nlink:
                deleted, self._index = self._index, self._open_index()
                os.close(deleted)
            self._lock_connection(fcntl.F_RDLCK)
        self._users += 1

    def lock_writing(self) -> bool:
        if not self._writing.acquire(blocking=False):
            return False
        # Asking for SQLite's byte as well shows a write by another copy of SQLite in this process.
        if not _lock(self._index, fcntl.F_OFD_SETLK, fcntl.F_WRLCK, _QUEUE_AND_WRITING):
            self._writing.release()
            return False
        return _lock(self._index, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _WRITING)

    def hold_write_lock(self) -> bool:
        # Our lock can only stand beside SQLite's if both are shared. A shared lock keeps other writers out too.
        return all(_lock(self._index, kind, fcntl.F_RDLCK, _WRITING) for kind in (fcntl.F_SETLK, fcntl.F_OFD_SETLK))

    def unlock_writing(self) -> None:
        _lock(self._index, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _QUEUE_AND_WRITING)
        self._writing.release()

    def hold_snapshot(self) -> None:
        with self._counting:
            self._snapshots += 1
            _lock(self._index, fcntl.F_OFD_SETLK, fcntl.F_RDLCK, _FIRST_READ_MARK)

    def release_snapshot(self) -> None:
        with self._counting:
            self._snapshots -= 1
            if not self._snapshots and self._users:
                _lock(self._index, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _FIRST_READ_MARK)

    def close_with(self, connection: apsw.Connection) -> None:
        with _opening, self._counting:
            self._users -= 1
            if not self._users:  # Or SQLite could not clear the log away.
                self._lock_connection(fcntl.F_UNLCK)
                _lock(self._index, fcntl.F_OFD_SETLK, fcntl.F_UNLCK, _FIRST_READ_MARK)
        connection.close()
        with _opening:
            for identity in [identity for identity, locks in _open.items() if locks.is_unused]:
                _open.pop(identity).close_descriptors()

    def close_descriptors(self) -> None:
        os.close(self._index)
        os.close(self._file)

    def _open_index(self) -> int:
        return os.open(self._index_path, os.O_RDWR if os.access(self._index_path, os.W_OK) else os.O_RDONLY)

    def _lock_connection(self, kind: int) -> None:
        _lock(self._file, fcntl.F_OFD_SETLKW, kind, _CONNECTED)
        _lock(self._index, fcntl.F_OFD_SETLKW, kind, _INDEX_IN_USE)


def locks_for(path: Path) -> StoreLocks:
    """Call once a connection has read the store, so that its `-shm` file is there."""
    if sys.platform != "linux":
        return StoreLocks()
    status = path.stat()
    identity = (status.st_dev, status.st_ino)
    with _opening:
        if identity not in _open:
            _open[identity] = _LinuxLocks(path)
        _open[identity].join()
        return _open[identity]


def _lock(descriptor: int, command: int, kind: int, span: _Range) -> bool:
    """False: someone else holds it."""
    try:
        fcntl.fcntl(descriptor, command, _FLOCK.pack(kind, os.SEEK_SET, *span, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def _leave_to_parent() -> None:
    """A forked child shares these locks, and would keep them alive if the parent died in a write."""
    global _opening
    _opening = threading.Lock()
    while _open:
        _open.popitem()[1].close_descriptors()


if sys.platform == "linux":
    os.register_at_fork(after_in_child=_leave_to_parent)
