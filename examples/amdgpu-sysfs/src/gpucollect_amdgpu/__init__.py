"""AMD cards, read from the amdgpu driver's sysfs files. It needs no ROCm and no exporter."""

import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

import gpucollect
from gpucollect_amdgpu._card import METRICS, VENDOR, find_cards, identify, read_card

GPUCOLLECT_API = 1


class Settings(Struct, frozen=True, kw_only=True):
    sysfs_path: Annotated[Path, Meta(description="Where sysfs is. Default: /sys.")] = Path("/sys")


class Amdgpu:
    """A read can block while a card resets, so each card is read on a thread of its own."""

    def __init__(self, settings: Settings) -> None:
        self._drm = settings.sysfs_path / "class/drm"
        self._stuck: dict[Path, Future[gpucollect.Device]] = {}
        if not find_cards(self._drm):
            raise gpucollect.Unavailable(f"no AMD card in {self._drm}")

    def read(self, timeout: float) -> gpucollect.Reading:
        deadline = time.monotonic() + timeout
        stuck = {folder: call for folder, call in self._stuck.items() if not call.done()}
        cards = {folder: identify(folder) for folder in find_cards(self._drm)}
        calls = {folder: _start(folder, c) for folder, c in cards.items() if folder not in stuck}
        wait(calls.values(), deadline - time.monotonic())
        self._stuck = stuck | {folder: call for folder, call in calls.items() if not call.done()}
        devices = (
            replace(card, up=False, error="a read of its files has not returned")
            if folder in self._stuck
            else calls[folder].result()
            for folder, card in cards.items()
        )
        return gpucollect.Reading(devices=tuple(devices))

    def close(self) -> None:
        """No file stays open."""


def _start(folder: Path, card: gpucollect.Device) -> Future[gpucollect.Device]:
    call: Future[gpucollect.Device] = Future()
    threading.Thread(target=lambda: call.set_result(read_card(folder, card)), daemon=True).start()
    return call


SOURCE = gpucollect.SourceSpec(
    name="amdgpu", open=Amdgpu, settings=Settings, vendor=VENDOR, metrics=METRICS
)


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [SOURCE]
