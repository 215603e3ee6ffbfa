"""The SQLite file: its lock, its format and its transactions. Every call blocks."""

import fcntl
import os
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from rackfit._errors import FailedPreconditionError, LimitError
from rackfit_server.store.contract import FORMAT_VERSION, Commit

FILE_NAME = "rackfit.db"
APPLICATION_ID = int.from_bytes(b"rkft")

_SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE records (
    cluster TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    checksum INTEGER NOT NULL,
    PRIMARY KEY (cluster, key)
);
PRAGMA journal_mode = WAL;
"""
_SETTINGS = f"""
PRAGMA synchronous = FULL;
PRAGMA fullfsync = ON;
PRAGMA journal_size_limit = {16 * 2**20};
"""
_PUT = """
INSERT INTO records VALUES (?, ?, ?, ?)
ON CONFLICT (cluster, key) DO UPDATE SET value = excluded.value, checksum = excluded.checksum
"""
# A quota or a limit on file size shows as a failed write. None of these leaves a commit record.
_NO_ROOM = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE}
_DAMAGED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR}


class Database:
    def __init__(self, folder: Path) -> None:
        self.path = folder.absolute() / FILE_NAME
        self._held = ExitStack()

    def open(self) -> list[Commit]:
        """Lock the folder and return what is stored. A file that is refused is not changed."""
        try:
            self._lock()
            if not self.path.exists():
                self._create()
            stored = self._read()
            self._connection = self._held.enter_context(closing(sqlite3.connect(self.path)))
            self._connection.executescript(_SETTINGS)
        except (OSError, sqlite3.Error) as error:
            raise self._explain(error) from error
        return stored

    def write(self, commits: Sequence[Commit]) -> None:
        """Make all of these durable, or none. After sqlite3.Error it is not known which."""
        try:
            with self._connection:
                for commit in commits:
                    self._change(commit)
        except sqlite3.Error as error:
            if error.sqlite_errorcode not in _NO_ROOM:
                raise
            # Give back the room that the failed write took, so that smaller ones can go on.
            with suppress(sqlite3.Error):
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            raise LimitError(
                f"the server's disk is full or takes no writes ({error}); nothing was changed"
            ) from error

    def close(self) -> None:
        self._held.close()

    def _change(self, commit: Commit) -> None:
        cluster, values = commit.cluster, commit.values.items()
        if commit.whole:
            self._connection.execute("DELETE FROM records WHERE cluster = ?", (cluster,))
        self._connection.executemany(
            "DELETE FROM records WHERE cluster = ? AND key = ?",
            ((cluster, key) for key, value in values if value is None),
        )
        self._connection.executemany(
            _PUT,
            (
                (cluster, key, value, zlib.crc32(value))
                for key, value in values
                if value is not None
            ),
        )

    def _lock(self) -> None:
        folder = self.path.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = self._held.enter_context((folder / "rackfit.lock").open("ab"))
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FailedPreconditionError(
                f"another rackfit server is using {folder}; "
                "stop it, or give this one its own folder with --data"
            ) from None

    def _create(self) -> None:
        """Build the file under another name, so that a crash never leaves half of one."""
        # SQLite would replay the log of a deleted store into the new one.
        for suffix in ("-wal", "-shm", ".new", ".new-journal"):
            self.path.with_name(FILE_NAME + suffix).unlink(missing_ok=True)
        draft = self.path.with_name(FILE_NAME + ".new")
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(draft)) as connection:
            connection.executescript(_SETTINGS + _SCHEMA)
        draft.rename(self.path)
        _sync(self.path.parent)
        with suppress(PermissionError):
            _sync(self.path.parent.parent)

    def _read(self) -> list[Commit]:
        with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as connection:
            if connection.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise self._refusal("is not a rackfit store")
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise FailedPreconditionError(
                    f"{self.path} has format {version}, and this rackfit reads up to format "
                    f"{FORMAT_VERSION}; upgrade rackfit, or choose another folder with --data"
                )
            if connection.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                raise self._refusal("is damaged (it fails SQLite's integrity check)")
            clusters: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
            for cluster, key, value, checksum in connection.execute("SELECT * FROM records"):
                if not isinstance(value, bytes) or zlib.crc32(value) != checksum:
                    raise self._refusal(f"is damaged (at {key!r} of cluster {cluster!r})")
                clusters[cluster][key] = value
        return [Commit(cluster, values, whole=True) for cluster, values in clusters.items()]

    def _explain(self, error: OSError | sqlite3.Error) -> FailedPreconditionError:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_NOTADB:
            return self._refusal("is not a rackfit store")
        if code in _DAMAGED:
            return self._refusal(f"is damaged ({error})")
        return FailedPreconditionError(
            f"cannot keep a store in {self.path.parent}: {error}; choose a folder with --data"
        )

    def _refusal(self, cause: str) -> FailedPreconditionError:
        return FailedPreconditionError(
            f"{self.path} {cause}, and was left as it is; "
            "restore a backup, move it away, or choose another folder with --data"
        )


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
