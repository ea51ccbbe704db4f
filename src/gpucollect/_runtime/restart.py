"""Decide when only a new container can reach the driver.

A runtime puts the driver into a container as it creates it, or never. From inside, a driver that
came too late looks the same as a runtime that will never do so. So we try a few times, and count
the tries in a file that outlives the container.
"""

import time
from collections.abc import Callable, Collection
from pathlib import Path

from gpucollect._io.log import log
from gpucollect._model.snapshot import Snapshot

_OUT_OF_REACH = "driver-out-of-reach"
_TIMED_OUT = "timed-out"
# The runtime's own parts may be installed minutes after the driver has loaded.
_PAUSES_SECONDS = (10.0, 120.0, 600.0)
_LOOK_SECONDS = 10.0


def wait_until_restart_is_due(
    take: Callable[[], Snapshot], drivers: Collection[str], tries_file: Path
) -> bool:
    """False once the sources named in `drivers` are up, or no try is left. It may wait for ever."""
    tries = tries_file.stat().st_size  # Each try adds a byte, so no content is malformed.
    since = None
    while True:
        snapshot = take()
        if all(source.up for source in snapshot.sources if source.name in drivers):
            tries_file.write_bytes(b"")
            return False
        cause = next((one for one in snapshot.problems if one.code == _OUT_OF_REACH), None)
        # On a starved node some looks time out, and those must not start the wait anew.
        is_late = any(one.code == _TIMED_OUT and one.source in drivers for one in snapshot.problems)
        since = (since or time.monotonic()) if cause else since if is_late else None
        if cause and tries >= len(_PAUSES_SECONDS):
            log.error("%d restarts did not help, so no more follow: %s", tries, cause.fix)
            return False
        if cause and since and time.monotonic() - since >= _PAUSES_SECONDS[tries]:
            tries_file.write_bytes(b"." * (tries + 1))
            count = f"try {tries + 1} of {len(_PAUSES_SECONDS)}"
            log.warning("exiting, since a new container may be given the driver (%s)", count)
            return True
        time.sleep(_LOOK_SECONDS)
