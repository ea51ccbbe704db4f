"""Hold a source to the plugin contract."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from gpucollect._io.threads import DaemonThreads
from gpucollect._ledger.attribute import Attribution
from gpucollect._ledger.holdings import merge_holdings
from gpucollect._ledger.witness import Witnessed
from gpucollect._model.records import Allocation, Reading, Tenant, Usage
from gpucollect._plugins.checks import check_opened, check_sources
from gpucollect._plugins.settings import build_settings, context_for
from gpucollect._plugins.specs import Source, SourceSpec, Unavailable
from gpucollect._runtime.collector import DEFAULT_PROCFS, DEFAULT_TIMEOUT
from gpucollect._runtime.readings import to_report
from gpucollect._testing.builders import NODE, allocation
from gpucollect._testing.sums import bad_counters, misfits
from gpucollect._testing.units import unit_mistakes
from gpucollect._text import describe

Result = TypeVar("Result")

_SHORT_TIMEOUT = 0.1
_GRACE_SECONDS = 0.3
_PATIENCE_SECONDS = DEFAULT_TIMEOUT + 2
# A busy machine can delay any one call, so only a source that is always late is at fault.
_DEADLINE_ATTEMPTS = 3
_MOST_LISTED = 20

_HONOUR_DEADLINE = "pass its timeout on to every call that can block, to keep the deadline"


class _CannotGoOn(Exception):
    pass


class _Stuck(_CannotGoOn):
    pass


def check_source(
    spec: SourceSpec,
    settings: object = None,
    *,
    node: str = NODE,
    procfs: str | os.PathLike[str] = DEFAULT_PROCFS,
) -> None:
    """Open, read and close the source twice, and raise `AssertionError` with advice on any fault.

    `settings` is a mapping or the source's own Struct. Point it at a stand-in for the hardware
    that reports a busy card: a percentage of 0 or 1 cannot be told from a ratio. `procfs` is for
    a source that reads `Context.procfs`.
    """
    __tracebackhide__ = True
    problems: list[str] = []
    try:
        for problem in _problems(spec, settings, node, procfs):
            problems.append(problem)
    except _CannotGoOn as reason:
        problems.append(str(reason))
    if problems:
        lines = "".join(f"\n- {line}" for line in list(dict.fromkeys(problems))[:_MOST_LISTED])
        raise AssertionError(f"source {getattr(spec, 'name', spec)!r} does not conform:{lines}")


def _problems(
    spec: SourceSpec, given: object, node: str, procfs: str | os.PathLike[str]
) -> Iterator[str]:
    try:
        check_sources([spec])
        context = context_for([spec], node, procfs=procfs)
        settings = build_settings(spec, {} if given is None else given, context)
    except (ValueError, RuntimeError) as error:
        raise _CannotGoOn(str(error)) from None

    readings: list[Reading] = []
    for first in (True, False):  # The second opening stands for a restart of the exporter.
        source = _call("open()", lambda: check_opened(spec.open(settings)))
        try:
            for _ in range(2):
                answer = _call("read()", source.read, DEFAULT_TIMEOUT)
                yield from _reading_problems(spec, answer, readings)
            yield from bad_counters(readings[-2:], spec.metrics)
            if first:
                yield from _deadline_problems(source)
        finally:
            closing = [] if isinstance(sys.exception(), _Stuck) else _close_problems(source)
        yield from closing
    yield from _identity_problems(readings)
    yield from _estimate_problems(spec, readings[0])


def _call(what: str, function: Callable[..., Result], *arguments: object) -> Result:
    outcome = _attempt(what, function, *arguments)
    error = outcome.exception()
    if isinstance(error, Unavailable):
        advice = "give settings that point it at a stand-in for the hardware"
        raise _CannotGoOn(f"it is inactive ({error}), so nothing can be checked; {advice}")
    if error is not None:
        raise _CannotGoOn(f"{what} raised: {describe(error)}")
    return outcome.result()


def _attempt(what: str, function: Callable[..., Result], *arguments: object) -> Future[Result]:
    """The call is made on a daemon thread, so that one that hangs fails the check."""
    thread = DaemonThreads("gpucollect-check")
    outcome = thread.submit(partial(function, *arguments))
    if not wait([outcome], _PATIENCE_SECONDS).done:
        advice = _HONOUR_DEADLINE if what == "read()" else "it must not block"
        raise _Stuck(f"{what} has not returned after {_PATIENCE_SECONDS:g} s; {advice}")
    thread.close(_PATIENCE_SECONDS)
    return outcome


def _reading_problems(spec: SourceSpec, answer: Reading, kept: list[Reading]) -> Iterator[str]:
    try:
        report = to_report(spec, answer)
    except ValueError as error:
        raise _CannotGoOn(str(error)) from None
    yield from unit_mistakes(answer)
    yield from report.rejected
    reading = report.reading
    if reading.error is not None:
        raise _CannotGoOn(f"its reading says that it is down: {reading.error}")
    if not (reading.devices or reading.allocations or reading.usage):
        raise _CannotGoOn("its reading is empty, so nothing can be checked")
    if reading.devices and all(device.up is False for device in reading.devices):
        raise _CannotGoOn(f"every device is down ({reading.devices[0].error}), so none is checked")
    yield from _row_problems(reading)
    yield from misfits(reading)
    for device in reading.devices:
        if device.up and device.error:
            yield f"Device {device.id!r} has an error but is up; give it up=False"
        if spec.vendor not in (None, device.vendor):
            yield f"Device {device.id!r} has vendor {device.vendor!r}, not {spec.vendor!r}"
    kept.append(reading)


def _row_problems(reading: Reading) -> Iterator[str]:
    names = {name for device in reading.devices for name in (device.id, *device.aliases)}
    rows: tuple[Allocation | Usage, ...] = (*(reading.allocations or ()), *reading.usage)
    for row in (row for row in rows if row.device_id):
        subject = f"{type(row).__name__} {row.device_id!r}"
        if names and row.device_id not in names and row.vendor is None:
            yield f"{subject} names none of its devices; use the Device's id, or give a vendor"
        if row.tenant == Tenant():
            yield f"{subject} has an empty Tenant; name its pod, container or job"


def _deadline_problems(source: Source) -> Iterator[str]:
    """Raising is a proper answer to a deadline that is too short."""
    took = 0.0
    for _ in range(_DEADLINE_ATTEMPTS):
        started = time.monotonic()
        _attempt("read()", source.read, _SHORT_TIMEOUT)
        took = time.monotonic() - started
        if took <= _SHORT_TIMEOUT + _GRACE_SECONDS:
            return
    yield f"read(timeout={_SHORT_TIMEOUT}) took {took:.1f} s; {_HONOUR_DEADLINE}"


def _close_problems(source: Source) -> list[str]:
    if not callable(getattr(source, "close", None)):
        return ["it has no close() method; add one, even if it does nothing"]
    for which, advice in (("close()", "it must not"), ("a second close()", "make it repeatable")):
        if error := _attempt(which, source.close).exception():
            return [f"{which} raised: {describe(error)}; {advice}"]
    return []


def _identity_problems(readings: list[Reading]) -> Iterator[str]:
    first, *later = ({device.id for device in reading.devices} for reading in readings)
    for when, ids in zip(("between two reads", *["after a restart"] * 2), later, strict=True):
        if ids != first:
            yield (
                f"its device IDs are unstable: {sorted(first - ids)} became {sorted(ids - first)} "
                f"{when}; use a UUID, serial number or PCI address"
            )
            return


def _estimate_problems(spec: SourceSpec, reading: Reading) -> Iterator[str]:
    for device in reading.devices if spec.estimate else ():
        size = (device.memory_total_bytes or 1 << 30) // 4
        held = [allocation(f"pod-{n}", device.id, memory_bytes=n * size) for n in (1, 2)]
        for holders in (held, [*held, allocation("of-unknown-size", device.id)]):
            holdings = merge_holdings(device, holders)
            for problem in Attribution(Witnessed(device), holdings, spec.estimate).problems:
                yield problem + ("" if holders is held else "; a holder's size can be None")
