"""Count XID events. NVML has no history of them, so a thread listens all the time."""

import ctypes
import threading
import time
from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

import pynvml

from gpucollect import CallGuard, Condition, Sample
from gpucollect_nvidia import _metrics as metrics
from gpucollect_nvidia._conditions import APPLICATION_XIDS, of_xid
from gpucollect_nvidia._metrics import sample

# A wait cannot be interrupted, so this is also how long closing can take.
_WAIT_MILLISECONDS = 300
_STOP_SECONDS = 0.7
_PAUSE_SECONDS = 0.05
_PAUSE_AFTER_ERROR_SECONDS = 1.0
_CONDITION_SECONDS = 3600.0
_WHOLE_CARD = 0xFFFFFFFF


class XidWatcher:
    """The counts are by UUID, so they outlive a lost card, a new start of NVML and a worker."""

    def __init__(self, notes: MutableMapping[str, Any], guard: CallGuard) -> None:
        self._notes, self._guard = notes, guard
        self.is_switched_off = False
        self._lock = threading.Lock()
        self._events: Any = None
        # A card can be unreadable by the time that its event arrives.
        self._uuids: dict[int | None, str] = {}
        self._thread: threading.Thread | None = None
        self._stopping = threading.Event()
        self._is_closed = False

    def watch(self, handle: Any, uuid: str) -> None:
        """Register the card, unless it is already."""
        if self._uuids.get(_address(handle)) != uuid:
            with self._lock:
                self._events = self._events or pynvml.nvmlEventSetCreate()
            mask = pynvml.nvmlEventTypeXidCriticalError
            self._uuids[_address(handle)] = uuid  # First, since an event can follow at once.
            try:
                pynvml.nvmlDeviceRegisterEvents(handle, mask, self._events)
            except pynvml.NVMLError:
                self._uuids.pop(_address(handle), None)
                raise
        with self._lock:
            if not (self._is_closed or (self._thread and self._thread.is_alive())):
                self._stopping.clear()
                name = "gpucollect-nvidia-xid"
                self._thread = threading.Thread(target=self._listen, name=name, daemon=True)
                self._thread.start()

    def samples(self, uuid: str) -> tuple[Sample, ...]:
        return tuple(
            sample(metric, value, xid=str(code))
            for code, figures in sorted(self._notes.get(f"xids:{uuid}", {}).items())
            for metric, value in zip((metrics.XIDS, metrics.XID_TIME), figures, strict=True)
        )

    def deafness(self, uuid: str) -> tuple[Sample, ...]:
        """A mark for a card whose lack of XIDs proves nothing."""
        is_heard = uuid in [*self._uuids.values()] and not self.is_switched_off
        return () if is_heard else (sample(metrics.XIDS_UNHEARD, 1),)

    def conditions(self, uuid: str) -> tuple[Condition, ...]:
        """Each lasts for a while after its latest event, and counts those since it was raised."""
        faults, over = self._notes.get(f"faults:{uuid}", {}), self._notes.get(f"over:{uuid}", {})
        now = time.time()
        ended = {key: n for key, (n, when) in faults.items() if now - when > _CONDITION_SECONDS}
        if not ended.items() <= over.items():
            over = self._notes[f"over:{uuid}"] = over | ended
        counts = ((key.partition(" "), n - over.get(key, 0)) for key, (n, _) in faults.items())
        return tuple(of_xid(int(code), part or None, n) for (code, _, part), n in counts if n > 0)

    def stop(self) -> bool:
        """Whether the thread has left NVML."""
        self._stopping.set()
        if self._thread:
            self._thread.join(_STOP_SECONDS)
        return not (self._thread and self._thread.is_alive())

    def close(self) -> None:
        """Stop for good, even if a card's stuck call comes back later."""
        with self._lock:
            self._is_closed = True
        self.stop()

    def release(self) -> None:
        events, self._events, self._uuids = self._events, None, {}
        if events:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(events)

    def _listen(self) -> None:
        while not self._stopping.is_set():
            if not self._guard.begin(None, "XID events"):
                self._is_closed = self.is_switched_off = True
                break
            started = time.monotonic()
            try:
                event = pynvml.nvmlEventSetWait_v2(self._events, _WAIT_MILLISECONDS)
            except pynvml.NVMLError as error:
                # A time-out can come early and an error at once. Neither may make us spin.
                timed_out = error.value == pynvml.NVML_ERROR_TIMEOUT
                pause = _PAUSE_SECONDS if timed_out else _PAUSE_AFTER_ERROR_SECONDS
                self._stopping.wait(started + pause - time.monotonic())
            else:
                self._count(event)
        self._guard.end()

    def _count(self, event: Any) -> None:
        uuid = self._uuids.get(_address(event.device))
        if uuid and event.eventType == pynvml.nvmlEventTypeXidCriticalError:
            code, instance = event.eventData, event.gpuInstanceId
            if code not in APPLICATION_XIDS:
                self._add(f"faults:{uuid}", f"{code} {'' if instance == _WHOLE_CARD else instance}")
            self._add(f"xids:{uuid}", code)

    def _add(self, note: str, key: int | str) -> None:
        events = self._notes.get(note, {})
        count, _ = events.get(key, (0, 0.0))
        # Replaced whole, so that other threads read it without a lock.
        self._notes[note] = events | {key: (count + 1, round(time.time(), 3))}


def _address(handle: Any) -> int | None:
    return ctypes.c_void_p.from_buffer_copy(handle).value
