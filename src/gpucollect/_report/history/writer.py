"""Add each snapshot's lines to the history file, an hour to a row."""

import fcntl
import hashlib
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import msgspec

from gpucollect._model.lines import SECONDS, Line, Subject
from gpucollect._model.snapshot import Snapshot
from gpucollect._report.history import file
from gpucollect._report.history.file import COLUMNS, HOUR, MAXIMA, HistoryError
from gpucollect._report.snapshots import Recorder

# With a collection at least every 30 s, a kill then loses under a minute.
_FLUSH_SECONDS = 20.0
_MOST_PENDING_BYTES = 32 << 20
_MERGED = {
    "start": "min({0}, {1})",
    "end": "max({0}, {1})",
    **dict.fromkeys((*SECONDS, "joules"), "coalesce({0} + {1}, {0}, {1})"),
    **dict.fromkeys(MAXIMA, "coalesce(max({0}, {1}), {0}, {1})"),
    "idle_duration_seconds": "{1}",
}
_ADD = f"""
INSERT INTO lines VALUES (?, ?{", ?" * len(COLUMNS)}) ON CONFLICT (hour, subject) DO UPDATE SET
{", ".join(f"{name} = {rule.format(name, f'excluded.{name}')}" for name, rule in _MERGED.items())}
"""


class Writer:
    """Rows wait in a database in memory, so they outlast a full disk or a locked file."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        self._path, self._most_bytes = path, most_bytes
        self._recorder = Recorder()
        self._pending = sqlite3.connect(":memory:")
        self._pending.executescript(file.SCHEMA)
        self._lock: IO[str] | None = None
        self._due = 0.0

    def send(self, snapshot: Snapshot) -> None:
        lines = self._recorder.lines(snapshot)
        texts = {line.subject: _stored(line.subject) for line in lines}
        rows = [row for line in lines for row in _rows(texts[line.subject][0], line)]
        with self._pending:
            _add(self._pending, list(texts.values()), rows)
            _keep_within(self._pending, _MOST_PENDING_BYTES)
        if time.monotonic() >= self._due:
            self._flush()
            self._due = time.monotonic() + _FLUSH_SECONDS

    def close(self) -> None:
        try:
            self._flush()
        finally:
            self._pending.close()
            if self._lock:
                self._lock.close()

    def _flush(self) -> None:
        """The file is opened each time, so that one which was moved away is begun anew."""
        with file.named_errors(self._path):
            self._claim()
            if not self._path.exists():
                self._path.touch()
            with closing(file.connect(self._path)) as database:
                if file.is_empty(database, self._path):
                    database.executescript(f"BEGIN; {file.SCHEMA} COMMIT;")
                subjects = self._pending.execute("SELECT * FROM subjects").fetchall()
                rows = self._pending.execute("SELECT * FROM lines").fetchall()
                with database:
                    _keep_within(database, self._most_bytes)
                    _add(database, subjects, rows)
        self._pending.executescript("DELETE FROM lines; DELETE FROM subjects;")

    def _claim(self) -> None:
        """Two exporters of one node would count its cards twice."""
        if self._lock is None:
            lock = self._path.with_name(f"{self._path.name}.lock").open("a")
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                lock.close()
                raise HistoryError(f"{self._path}: another gpucollect is writing it") from None
            self._lock = lock


def _stored(subject: Subject) -> tuple[int, str]:
    """Its ID follows from its text, so no writer has to look one up."""
    text = msgspec.json.encode(subject)
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), signed=True), text.decode()


def _rows(subject: int, line: Line) -> list[tuple[Any, ...]]:
    rows = []
    for hour in range(int(line.start // HOUR), int(line.end // HOUR) + 1):
        if part := line.between(hour * HOUR, (hour + 1) * HOUR):
            values = (getattr(part, name, getattr(part.peaks, name, None)) for name in COLUMNS)
            rows.append((hour, subject, *values))
    return rows


def _add(database: sqlite3.Connection, subjects: list[Any], rows: list[Any]) -> None:
    database.executemany("INSERT OR IGNORE INTO subjects VALUES (?, ?)", subjects)
    database.executemany(_ADD, rows)


def _used_bytes(database: sqlite3.Connection) -> int:
    pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    query = f"SELECT (page_count - freelist_count) * page_size FROM {pages}"
    return int(database.execute(query).fetchone()[0])


def _keep_within(database: sqlite3.Connection, most_bytes: int) -> None:
    """Drop the oldest tenth of the hours until it fits. The newest hour always stays."""
    while _used_bytes(database) > most_bytes:
        hours = database.execute("SELECT DISTINCT hour FROM lines ORDER BY hour").fetchall()
        if len(hours) < 2:
            return
        database.execute("DELETE FROM lines WHERE hour <= ?", hours[len(hours) // 10])
        database.execute("DELETE FROM subjects WHERE id NOT IN (SELECT subject FROM lines)")
