"""Read the same figures from nvidia-smi, by queries alone, and from `gpucollect serve`."""

import re
import urllib.request
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpucollect import Snapshot
from gpucollect.testing import Series
from on_card.figures import MIB, OF_A_CARD, PROCESS_MEMORY, PROCESS_UTILIZATION, Figure
from on_card.programs import CannotCheck, running


class Key(NamedTuple):
    uuid: str
    pid: int | None
    figure: Figure


Values = Iterator[tuple[Key, float]]


class Card(NamedTuple):
    number: str
    uuid: str
    model: str
    driver: str


def _query(flag: str) -> list[list[str]]:
    with running("nvidia-smi", flag, "--format=csv,noheader,nounits") as smi:
        text = smi.communicate()[0]
    if smi.returncode:
        raise CannotCheck(f"nvidia-smi failed: {' '.join(text.split())[:300]}")
    rows = (line.split(", ") for line in text.splitlines())
    return [row for row in rows if len(row) == flag.count(",") + 1]  # The rest are warnings.


def _number(key: Key, text: str) -> Values:
    with suppress(ValueError):  # It is [N/A] or the like.
        yield key, float(text)


def _is_known(figure: Figure) -> bool:
    """An older nvidia-smi refuses a whole query for one field that it does not know."""
    try:
        _query(f"--query-gpu={figure.field}")
    except CannotCheck:
        return False
    return True


class Smi:
    def __init__(self) -> None:
        self.cards = [Card(*row) for row in _query("--query-gpu=index,uuid,name,driver_version")]
        self._figures = list(OF_A_CARD)
        try:
            list(self._of_cards())
        except CannotCheck:
            self._figures = list(filter(_is_known, OF_A_CARD))

    def read(self) -> Values:
        yield from self._of_cards()
        for uuid, pid, mib in self.processes():
            yield from _number(Key(uuid, int(pid), PROCESS_MEMORY), mib)

    def processes(self) -> list[list[str]]:
        rows = _query("--query-compute-apps=gpu_uuid,pid,used_gpu_memory")
        return [row for row in rows if row[1].isdecimal()]

    def from_pmon(self, text: str) -> Values:
        """A dash means idle, or unsupported. So a process with nothing but dashes has no figure."""
        header, *rows = [line.lstrip("# ").split() for line in text.splitlines()] or [[]]
        uuids = {card.number: card.uuid for card in self.cards}
        found = [
            (Key(uuids[row["gpu"]], int(row["pid"]), PROCESS_UTILIZATION), row["sm"])
            for row in (dict(zip(header, row, strict=False)) for row in rows)
            if row.get("gpu") in uuids and row.get("pid", "").isdecimal() and "sm" in row
        ]
        measured = {key for key, percent in found if percent != "-"}
        for key, percent in found:
            if key in measured:
                yield from _number(key, percent.replace("-", "0"))

    def _of_cards(self) -> Values:
        fields = ",".join(("uuid", *(figure.field for figure in self._figures)))
        for uuid, *texts in _query(f"--query-gpu={fields}"):
            for figure, text in zip(self._figures, texts, strict=True):
                yield from _number(Key(uuid, None, figure), text)


class Exporter:
    def __init__(self, url: str) -> None:
        self._url = url

    @staticmethod
    def url_in(log: str) -> str | None:
        return match[1] if (match := re.search(r"(http://\S+)/metrics", log)) else None

    def snapshot(self) -> Snapshot:
        return Snapshot.from_json(self._get("/api/v1/snapshot"))

    def read(self) -> Values:
        series = Series(self._get("/metrics"))
        for figure in OF_A_CARD:
            for sample in series.find(f"gpucollect_{figure.series}", **dict(figure.labels)):
                yield (
                    Key(sample.labels["device_uuid"], None, figure),
                    sample.value / figure.per_unit,
                )
        # A process has no series of its own. These are what a container's are summed from.
        for device in self.snapshot().devices:
            for one in device.processes or ():
                if one.memory_bytes is not None:
                    yield Key(device.id, one.pid, PROCESS_MEMORY), one.memory_bytes / MIB
                if one.utilization_ratio is not None:
                    yield Key(device.id, one.pid, PROCESS_UTILIZATION), one.utilization_ratio * 100

    def _get(self, path: str) -> str:
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(self._url + path) as reply:
            return str(reply.read().decode())
