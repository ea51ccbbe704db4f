"""How the processes that are ours, not a host program's, collect garbage."""

import gc

# A collection makes thousands of records, none in a cycle, and the default is a search each 700.
_NEW_OBJECTS = 20_000


def search_rarely() -> None:
    gc.set_threshold(_NEW_OBJECTS, 20, 20)
