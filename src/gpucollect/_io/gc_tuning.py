"""How the processes that are ours, not a host program's, collect garbage.

A collection makes many objects, none of them in a cycle, and by default Python stops to search for
cycles after every 700.
"""

import gc
import threading
import time

_NEW_OBJECTS_OF_A_NODE = 20_000
_CLUSTER_SECONDS = 300


def search_rarely() -> None:
    gc.set_threshold(_NEW_OBJECTS_OF_A_NODE)


def search_on_a_timer() -> None:
    """A cluster's collection makes millions, so no count would tell its garbage from its work."""

    def run() -> None:
        while True:
            time.sleep(_CLUSTER_SECONDS)
            gc.collect()

    gc.disable()
    threading.Thread(target=run, name="gpucollect-garbage", daemon=True).start()
