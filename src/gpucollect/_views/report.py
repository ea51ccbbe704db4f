"""`report`: the table that adds up, and the notes on how far to trust it."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from gpucollect._model.bill import Bill, Coverage, Totals
from gpucollect._model.lines import Period
from gpucollect._text import one_line, some
from gpucollect._views.levels import column_of, label_key
from gpucollect._views.table import Column, Row, as_table

_COMPLETE = 0.995
_OF_A_CARD = "node", "vendor", "model", "day"
_NAMES = {"unheld": "(unheld)", "unknown": "(unknown)", "total": "TOTAL"}


def rows_of(bill: Bill) -> list[dict[str, Any]]:
    return [{**row.names, "kind": row.kind, **asdict(row.totals)} for row in bill.rows]


def keys_of(bill: Bill) -> list[str]:
    return [*bill.levels, "kind", *Totals.__struct_fields__]


def about(period: Period, coverage: Coverage, currency: str | None) -> dict[str, Any]:
    """What stands beside the rows in JSON."""
    times = {"from": period.start.isoformat(), "to": period.end.isoformat()}
    return {"period": times, "currency": currency or None, "coverage": asdict(coverage)}


def about_bill(bill: Bill) -> dict[str, Any]:
    document = about(bill.period, bill.coverage, bill.currency)
    document["coverage"] |= {
        "unknown_card_hours": bill.total.unknown_card_hours,
        "estimated_card_hours": bill.total.estimated_card_hours,
        "unpriced": bill.unpriced,
        "unmetered": bill.unmetered,
    }
    return document


def amount(value: float, decimals: int = 1) -> str:
    """What is not 0 never reads as 0."""
    text = f"{value:,.{decimals}f}"
    return f"<{10**-decimals:g}" if value and not text.strip("0.") else text


def table(bill: Bill) -> Iterator[str]:
    places = 1 if bill.total.held_card_hours >= 100 else 2 if bill.total.held_card_hours >= 1 else 4

    def hours(heading: str, key: str) -> Column:
        def show(row: Row) -> str:
            is_blank = row["kind"] in ("unheld", "unknown") and key != "held_card_hours"
            return "-" if is_blank else amount(row[key], places)

        return Column(heading, key, show)

    def at_least(heading: str, key: str, lacking: list[str], decimals: int) -> Column:
        def show(row: Row) -> str:
            return ">=" * any(row[name] for name in lacking) + amount(row[key], decimals)

        return Column(heading, key, show)

    columns = [column_of(level) for level in bill.levels]
    columns += (hours(n.upper(), f"{n}_card_hours") for n in ("held", "busy", "idle", "unknown"))
    unmetered = ["unmetered_card_hours"]
    columns.append(at_least("KWH", "energy_kwh", unmetered, places))
    if bill.currency is not None:
        heading = one_line(f"COST {bill.currency}")
        lacking = ["unpriced_card_hours", *(unmetered if bill.charges_energy else ())]
        columns.append(at_least(heading, "cost", lacking, 2))
    rows = rows_of(bill)
    rows.append({**dict.fromkeys(bill.levels, ""), "kind": "total", **asdict(bill.total)})
    # Time that is nobody's has no namespace or the like, so its kind can stand in that column.
    place = next((level for level in bill.levels if level not in _OF_A_CARD), None)
    if place is None:
        columns.insert(len(bill.levels), Column("WHOSE", "kind"))
    else:
        rows = [row | {place: _NAMES.get(row["kind"], row[place])} for row in rows]
    return as_table(rows, columns)


def heading(title: str, period: Period) -> str:
    return f"{title} from {moment(period.start)} to {moment(period.end)} {period.start.tzinfo}"


def moment(time: datetime) -> str:
    return f"{time:%F %T}".removesuffix(":00")


def percent(ratio: float) -> str:
    """A part never reads as the whole, or as nothing."""
    value = min(ratio * 100, 99.9) if ratio < 0.9999 else 100
    return amount(value).removesuffix(".0") + " %"


def coverage_note(coverage: Coverage) -> str:
    cards = f"{coverage.cards:,} card{'s' * (coverage.cards != 1)}"
    text = f"Saw {percent(coverage.ratio)} of the period on {cards}"
    if coverage.ratio >= _COMPLETE or not (coverage.first_seen and coverage.last_seen):
        return text + "."
    first, last = map(datetime.fromisoformat, (coverage.first_seen, coverage.last_seen))
    return f"PARTIAL: {text}, between {moment(first)} and {moment(last)}. The rest is in no row."


def unused_prices_note(keys: Sequence[str]) -> list[str]:
    return [f"No card took the price of {some(keys)}."] if keys else []


def notes(bill: Bill) -> Iterator[str]:
    yield coverage_note(bill.coverage)
    held = sum(row.totals.held_card_hours for row in bill.rows if row.kind == "tenant")
    if held:
        part = percent(bill.total.estimated_card_hours / held)
        yield f"Use is an estimate for {part} of the hours that tenants held."
    if unknown := sum(row.totals.held_card_hours for row in bill.rows if row.kind == "unknown"):
        part = percent(unknown / bill.total.held_card_hours)
        yield f"The holders are not known for {part} of the hours seen."
    if bill.total.unmetered_card_hours:
        part = percent(bill.total.unmetered_card_hours / bill.total.held_card_hours)
        yield f"No energy figure for {part} of the hours seen, on {some(bill.unmetered)}."
    if bill.unpriced:
        yield f"No price for {some(bill.unpriced, 20)}, so those hours have no cost."
    yield from unused_prices_note(bill.unused_prices)
    for key in filter(label_key, bill.levels):
        if not any(row.names[key] for row in bill.rows):
            flag = f"--kubernetes.pod-labels {label_key(key)}"
            yield f"No pod has the label {label_key(key)}. An exporter records it with {flag}."
