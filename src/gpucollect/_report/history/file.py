"""The history file's format, and reading it. docs/account.md describes it for users."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpucollect._model.lines import SECONDS, Line, Peaks, Period, Subject
from gpucollect._report.history.remainder import with_remainders_placed

VERSION = 1
APPLICATION_ID = int.from_bytes(b"gpuc")
HOUR = 3600
MAXIMA = (
    *("memory_used_bytes", "utilization_ratio", "memory_allocated_bytes"),
    *("compute_allocated_ratio", "share_ratio", "card_memory_bytes", "is_estimated"),
)
_OF_PEAKS = *MAXIMA, "idle_duration_seconds"
COLUMNS = ("start", "end", *SECONDS, "joules", *_OF_PEAKS)
SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
CREATE TABLE subjects (id INTEGER PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE lines (
    hour INTEGER, subject INTEGER, {", ".join(f"{name} NUMERIC" for name in COLUMNS)},
    PRIMARY KEY (hour, subject)
) WITHOUT ROWID;
"""
_LINES = f"""
SELECT json, {", ".join(COLUMNS)} FROM lines JOIN subjects ON id = subject WHERE hour = ?
"""
_WAIT_SECONDS = 10
_IMPOSSIBLE = 1e12


class HistoryError(RuntimeError):
    pass


@contextmanager
def named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, msgspec.DecodeError, OSError) as error:
        raise HistoryError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def connect(path: Path) -> sqlite3.Connection:
    """Where it may write, SQLite can undo what a killed writer left half done."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(address, timeout=_WAIT_SECONDS, uri=True)


def is_empty(database: sqlite3.Connection, path: Path) -> bool:
    """Anything but an empty database or a history that we can read is refused."""
    kind, version, tables = database.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, "
        "pragma_user_version"
    ).fetchone()
    if kind != APPLICATION_ID and (kind or tables):
        raise HistoryError(f"{path}: this database is not a gpucollect history")
    if version > VERSION:
        newer = f"it has format version {version}, and this gpucollect reads {VERSION}"
        raise HistoryError(f"{path}: {newer}; upgrade gpucollect")
    return not tables


def read_lines(path: Path, period: Period, problems: list[str]) -> Iterator[Line]:
    """Newest first. What cannot be read is left out, and noted in `problems`."""
    with named_errors(path):
        path.open("rb").close()  # SQLite would not say why it cannot open it.
    decode = lru_cache(maxsize=1 << 15)(msgspec.json.Decoder(Subject).decode)
    named: dict[str | None, Subject] = {}
    with named_errors(path), closing(connect(path)) as database:
        if is_empty(database, path):
            return
        if path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
            problems.append(f"{path}: the file is cut short, so its newest hours may be lost")
        first, last = (int(one.timestamp() // HOUR) for one in (period.start, period.end))
        # One query for each hour lets the writer in between, and confines any damage.
        for hour in range(last, first - 1, -1):
            lines = []
            for text, *row in _rows_of(database, path, hour, problems):
                try:
                    lines.append(_line(decode(text), hour, row))
                except (msgspec.DecodeError, TypeError, ValueError):
                    problems.append(f"{path}: some rows are damaged, and are left out")
            yield from with_remainders_placed(_with_late_names(lines, named))
            named = {line.subject.uid: line.subject for line in lines if line.subject.namespace}


def _rows_of(database: sqlite3.Connection, path: Path, hour: int, problems: list[str]) -> list[Any]:
    try:
        return database.execute(_LINES, [hour]).fetchall()
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise  # Each further hour would wait as long.
        problems.append(f"{path}: some hours are left out: {error}")
        return []


def _line(subject: Subject, hour: int, values: Sequence[float]) -> Line:
    own = dict(zip(COLUMNS, values, strict=True))
    sizes = {name: own.pop(name) for name in _OF_PEAKS}
    figures = own["joules"] or 0, *(own[name] for name in SECONDS)
    is_in_its_hour = hour * HOUR <= own["start"] <= own["end"] <= (hour + 1) * HOUR
    if not (is_in_its_hour and all(0 <= one < _IMPOSSIBLE for one in figures)):
        raise ValueError("no writer makes such a row")
    peaks = None if sizes["is_estimated"] is None else msgspec.convert(sizes, Peaks, strict=False)
    return Line(subject=subject, peaks=peaks, **own)


def _with_late_names(lines: list[Line], later: dict[str | None, Subject]) -> Iterator[Line]:
    """A pod's first seconds can be counted before its name is known."""
    named = later | {line.subject.uid: line.subject for line in lines if line.subject.namespace}
    for line in lines:
        subject = line.subject
        if subject.pod and not subject.namespace and (pod := named.get(subject.pod)):
            fields = "namespace", "pod", "workload", "workload_kind", "labels"
            line = replace(line, subject=replace(subject, **{n: getattr(pod, n) for n in fields}))
        yield line
