"""`ui/report.json`: a bill, its chart and its CSV, or why there is none yet."""

from collections.abc import Iterable, Mapping, Sequence

import msgspec

from gpucollect._model.bill import Bill
from gpucollect._text import one_line
from gpucollect._views.report import keys_of, notes, rows_of
from gpucollect._views.table import as_csv

WORKING = b'{"working":true}'
_MOST_ROWS = 2000


def failure(cause: str) -> bytes:
    return msgspec.json.encode({"error": cause})


def no_report(period: str, by: str) -> bytes:
    ways = "--history FILE, or with --cluster and --prometheus URL"
    return failure(f"this gpucollect keeps no history; start it with {ways}")


def report(
    bill: Bill,
    points: Sequence[Mapping[str, float]],
    problems: Iterable[str],
    *,
    is_simulated: bool,
) -> bytes:
    """The CSV comes along, so that what is downloaded is what was shown."""
    rows = rows_of(bill)
    held = dict.fromkeys(("tenant", "unheld", "unknown"), 0.0)
    for row in bill.rows:
        held[row.kind] += row.totals.held_card_hours
    return msgspec.json.encode(
        {
            "title": "Simulated card-hours" if is_simulated else "Card-hours",
            "start": bill.period.start.timestamp(),
            "end": bill.period.end.timestamp(),
            "levels": bill.levels,
            "rows": sorted(rows, key=lambda row: -row["held_card_hours"])[:_MOST_ROWS],
            "row_count": len(rows),
            "total": bill.total,
            "held": held,
            "points": points,
            "notes": [one_line(note) for note in notes(bill)],
            "problems": [one_line(problem) for problem in dict.fromkeys(problems)],
            "csv": as_csv(rows, keys_of(bill)),
        }
    )
