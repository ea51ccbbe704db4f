"""Log a problem when it appears and when it ends, not on every cycle."""

import re
from collections.abc import Hashable, Iterator

from gpucollect._io.log import log
from gpucollect._model.snapshot import Snapshot
from gpucollect._text import one_line

# A server's warning can quote a time that differs in each cycle.
_MEASUREMENT = re.compile(r"\b\d[\d.]* ?[nuµm]?s\b")


class ProblemLog:
    def __init__(self) -> None:
        self._open: dict[Hashable, str] = {}

    def record(self, snapshot: Snapshot) -> None:
        problems = dict(_problems(snapshot))
        for key, message in problems.items():
            if key not in self._open:
                log.warning("%s", message)
        for source in snapshot.sources:
            if source.up and ("source", source.name) in self._open:
                log.info("source %s is up again", source.name)
        for device in snapshot.devices:
            if device.up and ("device", device.node, device.id) in self._open:
                log.info("device %s is up again", one_line(device.id))
        self._open = problems


def _problems(snapshot: Snapshot) -> Iterator[tuple[Hashable, str]]:
    for source in snapshot.sources:
        if source.state == "down":
            yield ("source", source.name), f"source {source.name} is down: {source.error}"
        for warning in source.warnings:
            yield (
                ("warning", source.name, _MEASUREMENT.sub("", warning)),
                f"source {source.name}: {warning}",
            )
    already_said = {source.name for source in snapshot.sources if source.state == "down"}
    read = {device.vendor for device in snapshot.devices if device.up is not None}
    whose = "this node's" if snapshot.mode == "node" else "some of the"
    for device in snapshot.devices:
        if device.placeholder and device.vendor in read:
            advice = "so their holders' use is unknown"
            message = f"the scheduler's {device.vendor} IDs match no card that is read, {advice}"
            yield ("placeholder", device.vendor), one_line(message)
        elif device.up is None:
            advice = "so their use is unknown; `gpucollect plugins` says why"
            message = f"no active source reads {whose} {device.vendor} devices, {advice}"
            yield ("vendor", device.vendor), one_line(message)
        if device.up is False and device.source not in already_said:
            message = f"device {device.id} cannot be read: {device.error or 'no cause given'}"
            yield ("device", device.node, device.id), one_line(message)
