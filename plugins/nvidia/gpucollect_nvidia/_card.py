"""Read one card. Percent, milliwatts and NVML's error codes end here."""

import time
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any, NamedTuple

import msgspec
import pynvml
from msgspec.structs import replace

from gpucollect import CallGuard, Device, Problem, Sample
from gpucollect_nvidia import _metrics as metrics
from gpucollect_nvidia._calls import (
    FORBIDDEN,
    MAIN_FIGURES,
    NEEDS_INIT,
    SICK,
    SWITCHED_OFF,
    Calls,
    Refusals,
    explain,
)
from gpucollect_nvidia._conditions import States
from gpucollect_nvidia._fields import read_fields
from gpucollect_nvidia._gpm import SHORTEST_WINDOW_SECONDS, Profiler
from gpucollect_nvidia._metrics import sample
from gpucollect_nvidia._mig import Instance, is_enabled, read_instances, read_sm_counts
from gpucollect_nvidia._pcie import PcieMeter
from gpucollect_nvidia._processes import ProcessReader
from gpucollect_nvidia._sensors import Sensors
from gpucollect_nvidia._xid import XidWatcher

_SICK = Problem(code="card-lost", fix="reset the card or reboot; the kernel log has its XID")
_VIDEO = metrics.ENCODER.name, metrics.DECODER.name
_QUIET = 0.02
_UNDER_MIG = "under MIG, run privileged and set NVIDIA_MIG_MONITOR_DEVICES=all"


class Outcome(NamedTuple):
    device: Device | None
    problems: tuple[Problem, ...] = ()
    needs_init: bool = False


class CardReader:
    """Reads the card at one NVML index, and keeps the identity that a lost card no longer gives."""

    def __init__(
        self, index: int, xids: XidWatcher, notes: MutableMapping[str, Any], guard: CallGuard
    ) -> None:
        self._notes, self._guard = notes, guard
        self._xids = xids
        self._refusals = Refusals()
        self._profiler = Profiler()
        self._processes = ProcessReader()
        self._states = States()
        self.pcie = PcieMeter()
        self._has_mig = False
        self._sm_counts: dict[str, int] | None = None
        self.index = index
        self._handle: Any = None
        self._sensors = Sensors(None)
        self._failed_before = False
        noted = notes.get(f"card:{index}")
        self._identity = msgspec.convert(noted, Device) if noted else self._unidentified()

    @property
    def is_identified(self) -> bool:
        return self._identity != self._unidentified()

    def down(self, cause: str) -> Device:
        uuid = self._identity.id
        xids, faults = self._xids.samples(uuid), self._xids.conditions(uuid)
        return replace(self._identity, up=False, error=cause, samples=xids, conditions=faults)

    def forget_handle(self) -> None:
        self._handle = None

    def release(self) -> None:
        """Before NVML is shut down, and with no call running."""
        self.forget_handle()
        self._profiler.release()

    def forget_identity(self) -> None:
        self._handle, self._identity = None, self._unidentified()

    def read(self) -> Outcome:
        self.pcie.wait()
        calls = Calls(self._refusals, self._guard, self.index)
        self._guard.begin(self.index)
        try:
            if self._handle is None:
                was_known = self.is_identified
                self._attach(calls)
                if was_known and not self._failed_before:
                    self._warm_up(calls)
            device = self._measure(calls)
        except UnicodeDecodeError:
            return Outcome(self.down("its UUID is not text"))
        except pynvml.NVMLError as error:
            if error.value in FORBIDDEN and not self.is_identified:
                # The count includes cards that this container was not given.
                text = f"card {self.index} is left out: {explain(error)}"
                return Outcome(None, (Problem(code="card-left-out", message=text),))
            device = self.down(explain(error))
            if error.value in SICK:
                device = replace(device, healthy=False, cause=_SICK)
            stale = self._failed_before and error.value not in SICK | FORBIDDEN
            self._failed_before = True
            self._refusals.clear()
            return Outcome(device, needs_init=error.value in NEEDS_INIT or stale)
        finally:
            self._guard.end()
        return self._judge(device, calls)

    def _warm_up(self, calls: Calls) -> None:
        """Rates need an earlier sample, and a card must not lose them to another's restart."""
        self.pcie.is_wanted = True
        self._measure(calls)
        self._guard.end()
        time.sleep(SHORTEST_WINDOW_SECONDS)
        self.pcie.wait()

    def _judge(self, device: Device, calls: Calls) -> Outcome:
        problems = dict.fromkeys(calls.forbidden, "not permitted") | calls.failed
        # A well card can refuse one reading for good: memory under MIG, or utilization in WSL2.
        is_silent = all(getattr(device, field) is None for field in MAIN_FIGURES.values())
        fatal = [what for what in MAIN_FIGURES if is_silent and what in problems]
        causes = [f"{what}: {problems.pop(what)}" for what in fatal]
        # An unexplained error can mean a stale handle: get a new one, then a new NVML.
        needs_init = bool(causes and calls.failed and self._failed_before)
        self._failed_before = bool(causes)
        if causes:
            self.forget_handle()
        if causes := causes + _impossible(device):
            device = replace(
                device, up=False, error="; ".join(causes), healthy=device.healthy and None
            )
        unread = (
            Problem(
                code="unread-figure",
                message=f"{device.id}: cannot read {what}: {why}",
                subject=device.id,
                fix=_UNDER_MIG
                if what in calls.forbidden and what in ("processes", "memory")
                else "",
            )
            for what, why in problems.items()
        )
        return Outcome(device, tuple(unread), needs_init)

    def _unidentified(self) -> Device:
        return Device(id=f"unidentified-{self.index}", vendor="nvidia", index=self.index)

    def _attach(self, calls: Calls) -> None:
        self._refusals.clear()
        self._profiler.release()
        self._sm_counts = None
        handle = pynvml.nvmlDeviceGetHandleByIndex(self.index)
        # The UUID is kept at once, so that a card which fails on the next call has its name.
        self._identity = replace(self._identity, id=pynvml.nvmlDeviceGetUUID(handle))
        self._note_identity()
        bus_id = calls.get("its PCI address", lambda: pynvml.nvmlDeviceGetPciInfo(handle).busId)
        # GKE and DRA name a card by its device file, whose number is not the index.
        minor = calls.get("its minor number", lambda: pynvml.nvmlDeviceGetMinorNumber(handle))
        self._identity = replace(
            self._identity,
            aliases=() if minor is None else (f"nvidia{minor}",),
            model=calls.get("its name", lambda: pynvml.nvmlDeviceGetName(handle)),
            driver_version=calls.get("the driver version", pynvml.nvmlSystemGetDriverVersion),
            pci_bus_id=_as_sysfs_names_it(bus_id) if bus_id else None,
        )
        self._note_identity()
        self._handle, self._sensors = handle, Sensors(handle)

    def _note_identity(self) -> None:
        self._notes[f"card:{self.index}"] = msgspec.to_builtins(self._identity)

    def _measure(self, calls: Calls) -> Device:
        handle = self._handle
        has_mig = is_enabled(handle, calls)
        if has_mig is not None and has_mig != self._has_mig:
            self._has_mig, self._sm_counts = has_mig, None
            self._refusals.clear()
        calls.get("XID events", lambda: self._xids.watch(handle, self._identity.id))
        if self._xids.is_switched_off:
            calls.failed["XID events"] = SWITCHED_OFF
        device = self._basics(calls)
        instances = self._instances(calls) if self._has_mig else None
        profiles = self._profiler.read(handle, instances, calls)
        fields = read_fields(handle, device.driver_version, calls, with_pcie=not profiles.has_pcie)
        sensors = self._sensors.read(calls)
        rates = () if profiles.has_pcie else self.pcie.read(handle, fields, calls)
        samples = (*device.samples, *sensors, *fields.samples, *profiles.samples, *rates)
        if has_mig is not None:
            samples += (sample(metrics.MIG_ENABLED, has_mig),)
        best, is_busy = self._sensors.best_link(calls), bool(device.utilization_ratio)
        states = self._states.update(
            (*sensors, *fields.samples), best, is_busy=is_busy, failed=calls.failed
        )
        return replace(
            device,
            healthy=_health(fields.healthy, sensors, calls),
            conditions=(*states, *self._xids.conditions(device.id)),
            partitions=tuple(
                replace(one.partition, utilization_ratio=profiles.busy.get(one.number))
                for one in instances or ()
            ),
            processes=self._processes.read(handle, instances, calls, device.utilization_ratio),
            has_other_work=any(one.value > _QUIET for one in sensors if one.name in _VIDEO),
            samples=(*samples, *self._xids.samples(device.id), *self._xids.deafness(device.id)),
        )

    def _instances(self, calls: Calls) -> list[Instance]:
        if self._sm_counts is None:
            self._sm_counts = calls.get("MIG profiles", lambda: read_sm_counts(self._handle))
        return read_instances(self._handle, self._identity, self._sm_counts, calls)

    def _basics(self, calls: Calls) -> Device:
        handle, chip = self._handle, pynvml.NVML_TEMPERATURE_GPU
        memory = calls.get(
            "memory",
            # Version 1 counts the driver's reserve as used, so an idle card looks occupied.
            lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
            lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
        )
        has_memory = memory is not None and memory.total > 0  # Unified memory can read as 0.
        busy = calls.get("utilization", lambda: pynvml.nvmlDeviceGetUtilizationRates(handle))
        celsius = calls.get(
            "temperature",
            lambda: pynvml.nvmlDeviceGetTemperatureV(handle, chip),
            lambda: pynvml.nvmlDeviceGetTemperature(handle, chip),
        )
        power = calls.get("power", lambda: pynvml.nvmlDeviceGetPowerUsage(handle))
        energy = calls.get("energy", lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle))
        return replace(
            self._identity,
            memory_total_bytes=memory.total if has_memory else None,
            memory_used_bytes=memory.used if has_memory else None,
            utilization_ratio=None if busy is None else busy.gpu / 100,
            temperature_celsius=None if celsius is None else float(celsius),
            power_watts=None if power is None else power / 1000,
            energy_joules=None if energy is None else energy / 1000,
            samples=tuple(_memory_samples(memory if has_memory else None, busy)),
        )


def _health(by_advice: bool | None, samples: Iterable[Sample], calls: Calls) -> bool | None:
    """XIDs do not count: each is an event, which the card may well have got over."""
    if any(one.value for one in samples if one.name == metrics.REMAP_FAILED.name):
        return False
    return None if by_advice and "remapped rows" in calls.failed else by_advice


def _memory_samples(memory: Any, busy: Any) -> Iterator[Sample]:
    if busy is not None and busy.memory <= 100:
        yield sample(metrics.MEMORY_BUSY, busy.memory / 100)
    if memory is not None and memory.used <= memory.total:
        if memory.free <= memory.total:  # It wraps round when used and reserved pass the total.
            yield sample(metrics.MEMORY_FREE, memory.free)
        if hasattr(memory, "reserved"):
            yield sample(metrics.MEMORY_RESERVED, memory.reserved)


def _impossible(device: Device) -> list[str]:
    """The ledger drops such values; the card must also show that it was not read."""
    wrong = {
        "memory": (device.memory_used_bytes or 0) > (device.memory_total_bytes or 0),
        "utilization": (device.utilization_ratio or 0) > 1,
    }
    return [f"{what}: the driver's value is impossible" for what, is_so in wrong.items() if is_so]


def _as_sysfs_names_it(bus_id: str) -> str:
    """NVML pads the PCI domain to eight digits; Linux and other vendors use four."""
    domain, _, rest = bus_id.lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"
