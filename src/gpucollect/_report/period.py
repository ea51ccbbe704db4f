"""Periods as people type them. A mistake is a `ValueError` that shows a form that works."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from gpucollect._model.lines import Period

_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}
_UNITS |= {"days": 86400, "weeks": 7 * 86400, "years": 365 * 86400}
_LONGEST = 20 * _UNITS["years"]
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*([a-zA-Z]+)\s*")
_MOMENT = re.compile(
    r"(?P<date>.+?)(?:[T\s,]+(?P<time>\d\d?:\d\d(?::\d\d)?)(?:[.,]\d+)?\s*(?P<half>[AP]M)?)?"
    r"(?:\s*(?P<utc>Z|UTC|GMT))?"
    r"(?:(?(time)\s*|(?(utc)|(?:\s+|(?=\+|-\d\d:))))(?P<offset>[+-]\d\d?(?::?\d\d)?))?"
    r"(?:\s+(?P<zone>[a-z_]+/[\w/+-]+))?",
    re.IGNORECASE,
)
_DATES = ("%Y %m %d", "%Y %m", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y")
_EXAMPLES = "2026-11, 2026-11-01, '2026-11-01 09:00+01:00' or '2026-11-01 Europe/Berlin'"


def parse_duration(text: str) -> float:
    """Such as `30d`, `1h30m` or `2 weeks`, in seconds."""
    parts = _PART.findall(text)
    if any(unit == "M" or unit.lower().startswith("mo") for _, unit in parts):
        raise ValueError(f"{text!r}: months differ in length, so give days; minutes are `m`")
    sizes = [
        next((size for name, size in _UNITS.items() if name.startswith(unit.lower())), 0)
        for _, unit in parts
    ]
    if not parts or _PART.sub("", text).strip() or not all(sizes):
        raise ValueError(f"{text!r} is not a duration such as 30d, 12h or 90m")
    seconds = sum(float(number) * size for (number, _), size in zip(parts, sizes, strict=True))
    if not 1 <= seconds <= _LONGEST:
        raise ValueError(f"{text!r} must be between a second and 20 years")
    return seconds


def parse_moment(text: str, now: datetime, zone: tzinfo = UTC) -> datetime:
    """A day or a month means its first moment. `zone` counts if the text names none."""
    text = text.strip()
    if text.lower() == "now":
        return now.astimezone(zone)
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return datetime.fromtimestamp(int(float(text)), zone)
    if re.match(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}\b", text):
        raise ValueError(f"{text!r} could be read in two ways; put the year first: 2026-11-01")
    if found := _MOMENT.fullmatch(text):
        # An offset beside a zone tells apart the two hours that end summer time.
        offset = _offset(found)
        zone = _named_zone(found["zone"]) if found["zone"] else offset or zone
        with suppress(ValueError, OverflowError):
            day = _day(found["date"], now.astimezone(zone))
            clock = found["time"] or "0:00"
            form = "%H:%M:%S"[: 3 * clock.count(":") + 2]
            form = form.replace("H", "I") + "%p" if found["half"] else form
            read = datetime.strptime(clock + (found["half"] or ""), form)
            return datetime.combine(day, read.time(), offset or zone).astimezone(zone)
    if short := re.search(r"\d\s*(?!GMT|OCT)([A-Z]{2,3}T)$", text):
        raise ValueError(
            f"{short[1]} is a short name, which zones share; write one like Europe/Berlin"
        )
    raise ValueError(f"{text!r} is not a date such as {_EXAMPLES}")


def _named_zone(name: str) -> tzinfo:
    known = {one.lower(): one for one in available_timezones()}
    if name.lower() not in known:
        raise ValueError(f"the zone {name!r} is not known here; give an offset such as +01:00")
    return ZoneInfo(known[name.lower()])


def _offset(found: re.Match[str]) -> tzinfo | None:
    if offset := found["offset"]:
        digits = offset[1:].replace(":", "")
        digits = digits.zfill(4) if len(digits) > 2 else digits.zfill(2) + "00"
        with suppress(ValueError):
            return datetime.strptime(offset[0] + digits, "%z").tzinfo
        raise ValueError(f"{offset!r} is not an offset from UTC")
    return UTC if found["utc"] else None


def _day(text: str, now: datetime) -> datetime:
    if (back := {"today": 0, "yesterday": 1}.get(text.lower())) is not None:
        return now - timedelta(days=back)
    words = re.sub(r"[-/.,\s]+", " ", re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", text))
    for form in _DATES:
        with suppress(ValueError):
            return datetime.strptime(words, form)
    raise ValueError(text)


def parse_period(
    since: str | None, start: str | None, end: str | None, now: datetime, usual: str
) -> Period:
    """The part of it that has passed. `usual` is its length if no start is given."""
    if since is not None and start is not None:
        raise ValueError("give --since or --from, not both")
    now = now.replace(microsecond=0)
    first = None if start is None else parse_moment(start, now)
    last = parse_moment("now" if end is None else end, now, (first and first.tzinfo) or UTC)
    if first is None:
        seconds = round(parse_duration(usual if since is None else since))
        first = datetime.fromtimestamp(last.timestamp() - seconds, last.tzinfo)
    if first >= now:
        raise ValueError(f"the period starts at {first:%F %T %Z}, which is still to come")
    if first.timestamp() >= last.timestamp():
        example = "all of November is --from 2026-11 --to 2026-12"
        raise ValueError(f"--to must be after --from, and is not part of the period: {example}")
    if now.timestamp() - first.timestamp() > _LONGEST:
        raise ValueError(f"the period starts on {first:%F}, which is over 20 years ago")
    return Period(first, min(last, now).astimezone(first.tzinfo))


def days_of(period: Period) -> Iterator[tuple[str, float, float]]:
    """Each day's date, and the Unix times between which it is in the period."""
    start = period.start
    while start.timestamp() < period.end.timestamp():
        midnight = datetime.combine(start.date() + timedelta(days=1), time(), start.tzinfo)
        yield f"{start:%F}", start.timestamp(), min(midnight.timestamp(), period.end.timestamp())
        start = midnight
