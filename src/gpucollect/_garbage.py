"""How the processes that are ours, not a host program's, collect garbage."""

import gc

# A collection makes this many objects, none in a cycle, and by default Python searches each 700.
_NEW_OBJECTS_OF_A_NODE = 20_000
_NEW_OBJECTS_OF_A_CLUSTER = 5_000_000


def search_rarely(*, cluster: bool = False) -> None:
    gc.set_threshold(_NEW_OBJECTS_OF_A_CLUSTER if cluster else _NEW_OBJECTS_OF_A_NODE)
