"""Hold an output to the plugin contract."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from gpucollect._io.threads import DaemonThreads
from gpucollect._ledger.account import accumulate
from gpucollect._model.records import Device, Reading, Tenant, Usage
from gpucollect._model.snapshot import Snapshot
from gpucollect._plugins import checks
from gpucollect._plugins.settings import build_settings, context_for
from gpucollect._plugins.specs import OutputSpec, Unavailable
from gpucollect._runtime.outputs import STUCK_SECONDS
from gpucollect._runtime.readings import build_snapshot
from gpucollect._testing.builders import NODE, allocation, device, usage
from gpucollect._text import describe

Result = TypeVar("Result")

# The contract's second, and as much again for a busy machine.
_CLOSE_SECONDS = 2.0
_STEP_SECONDS = 60.0


def check_output(spec: OutputSpec, settings: object = None, *, node: str = NODE) -> None:
    """Open the output, send it awkward snapshots and close it, twice over.

    A fault is an `AssertionError` that names the snapshot. `settings` is a mapping or the output's
    own Struct; point it at a stand-in for wherever the output writes.
    """
    __tracebackhide__ = True
    thread = DaemonThreads("gpucollect-check")
    call = partial(_call, thread)
    try:
        checks.check_output(spec)
        built = build_settings(spec, {} if settings is None else settings, context_for([], node))
        for when, minutes_ago in (("", 20), (" after a restart", 10)):
            output = checks.check_opened_output(call(f"open(){when}", partial(spec.open, built)))
            for what, snapshot in _snapshots(node, time.time() - 60 * minutes_ago):
                stored = snapshot.to_json()
                call(f"send() of {what}{when}", partial(output.send, snapshot))
                if snapshot.to_json() != stored:
                    raise ValueError(f"send() changed {what}, which other outputs share; copy it")
            call("close()", output.close, _CLOSE_SECONDS)
    except (ValueError, RuntimeError) as error:
        name = getattr(spec, "name", spec)
        raise AssertionError(f"output {name!r} does not conform: {error}") from error.__cause__
    finally:
        thread.close()


def _call(
    thread: DaemonThreads, what: str, function: Callable[[], Result], seconds: float | None = None
) -> Result:
    """All calls are made on one thread, as `serve` makes them."""
    outcome, seconds = thread.submit(function), seconds or STUCK_SECONDS
    if not wait([outcome], seconds).done:
        raise ValueError(f"{what} has not returned after {seconds:g} s; give its I/O a time-out")
    error = outcome.exception()
    if isinstance(error, Unavailable):
        raise ValueError(f"it is off ({error}), so nothing can be checked; give it settings")
    if error is not None:
        raise ValueError(f"{what} raised: {describe(error)}") from error
    return outcome.result()


def _snapshots(node: str, start: float) -> Iterator[tuple[str, Snapshot]]:
    card = device(power_watts=200, energy_joules=5e6, temperature_celsius=60, healthy=True)
    held = allocation("ml/train", memory_bytes=1 << 32)
    busy = Reading(
        devices=(card,),
        allocations=(held,),
        usage=(usage("ml/train", memory_bytes=1 << 30, utilization_ratio=0.5),),
    )
    odd = replace(card, model='A "card",\n100% \\ 卡\'s', energy_joules=0)
    job = Usage(device_id=card.id, tenant=Tenant(hpc_job="7"), memory_bytes=1 << 30)
    bare = Device(id=card.id, vendor=card.vendor)
    readings = {
        "a node with no device": Reading(),
        "a busy card": busy,
        "a card whose counters have risen": busy,
        "a card whose tenant has gone": Reading(devices=(card,), allocations=()),
        "a card with odd text, a reset counter and a job": Reading(devices=(odd,), usage=(job,)),
        "a card whose figures are all None": Reading(devices=(bare,)),
        "a card that is down": Reading(devices=(replace(bare, up=False, error="it is lost"),)),
        "a source that is down": Reading(error="the driver does not answer"),
    }
    latest = None
    for step, (what, reading) in enumerate(readings.items()):
        found = build_snapshot({"test": reading}, node=node)
        latest = accumulate(latest, replace(found, time=start + step * _STEP_SECONDS))
        yield what, latest
