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
        self._known: dict[Path, gpucollect.Device] = {}
        self._stuck: dict[Path, Future[gpucollect.Device]] = {}
        if not find_cards(self._drm):
            raise gpucollect.Unavailable(f"no AMD card in {self._drm}")

    def read(self, timeout: float) -> gpucollect.Reading:
        deadline = time.monotonic() + timeout
        stuck = {folder: call for folder, call in self._stuck.items() if not call.done()}
        folders = find_cards(self._drm)
        calls = {folder: self._start(folder) for folder in folders if folder not in stuck}
        wait(calls.values(), deadline - time.monotonic())
        self._stuck = stuck | {folder: call for folder, call in calls.items() if not call.done()}
        devices = (
            replace(self._identity(folder), up=False, error="a read of its files has not returned")
            if folder in self._stuck
            else calls[folder].result()
            for folder in folders
        )
        return gpucollect.Reading(devices=tuple(devices))

    def _identity(self, folder: Path) -> gpucollect.Device:
        """A card that is resetting no longer gives its names, so the last ones are kept."""
        return self._known.get(folder) or gpucollect.Device(id=folder.name, vendor=VENDOR)

    def _start(self, folder: Path) -> Future[gpucollect.Device]:
        call: Future[gpucollect.Device] = Future()

        def run() -> None:
            if not self._identity(folder).aliases:
                self._known[folder] = identify(folder)
            call.set_result(read_card(folder, self._known[folder]))

        threading.Thread(target=run, daemon=True).start()
        return call

    def close(self) -> None:
        """No file stays open."""


SOURCE = gpucollect.SourceSpec(
    name="amdgpu", open=Amdgpu, settings=Settings, vendor=VENDOR, metrics=METRICS
)


@gpucollect.hookimpl
def gpucollect_sources() -> list[gpucollect.SourceSpec]:
    return [SOURCE]
