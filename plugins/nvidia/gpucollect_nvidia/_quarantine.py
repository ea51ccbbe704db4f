"""Find the card that took the last worker down, and leave it alone for a while.

A card is noted while it is being read. A note that a new worker finds names a suspect.
"""

import time
from collections.abc import MutableMapping
from typing import Any

_FIRST_PAUSE_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 600.0
_READING, _ASIDE, _ONE_BY_ONE, _HUNG = "reading:", "aside:", "one by one", "hung"


class Quarantine:
    def __init__(self, notes: MutableMapping[str, Any]) -> None:
        self._notes = notes
        keys = [key for key in notes if key.startswith(_READING)]
        suspects = {int(key.removeprefix(_READING)): notes.pop(key) for key in keys}
        has_hung = notes.pop(_HUNG, False)
        if len(suspects) == 1 or (suspects and self.goes_one_by_one):
            # After a hang, later cards may only have waited for the driver's lock. After a crash,
            # earlier ones were only slow.
            self._set_aside((min if has_hung else max)(suspects, key=suspects.__getitem__))
        elif suspects:
            notes[_ONE_BY_ONE] = True

    @property
    def goes_one_by_one(self) -> bool:
        """Cards that are read together cannot be told apart when one of them crashes."""
        return _ONE_BY_ONE in self._notes

    def holds(self, index: int) -> bool:
        return bool(time.monotonic() < self._pause_of(index)[0])

    def begin(self, index: int) -> None:
        self._notes[f"{_READING}{index}"] = time.monotonic()

    def end(self, index: int) -> None:
        self._notes.pop(f"{_READING}{index}", None)
        # A card that crashes only now and then must not start from the shortest pause each time.
        if 0 < self._pause_of(index)[0] < time.monotonic() - _LONGEST_PAUSE_SECONDS:
            self._notes.pop(f"{_ASIDE}{index}", None)

    def is_hopeless(self, index: int) -> bool:
        """Whether the card's call has been stuck so long that only a new process can try again."""
        since = self._notes.get(f"{_READING}{index}")
        patience = 2 * max(self._pause_of(index)[1], _FIRST_PAUSE_SECONDS)
        return since is not None and time.monotonic() - since > patience

    def note_hang(self) -> None:
        self._notes[_HUNG] = True

    def _pause_of(self, index: int) -> list[float]:
        """Until when it is set aside, and for how long that was."""
        return list(self._notes.get(f"{_ASIDE}{index}", (0.0, 0.0)))

    def _set_aside(self, index: int) -> None:
        pause = min(2 * self._pause_of(index)[1] or _FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS)
        self._notes[f"{_ASIDE}{index}"] = [time.monotonic() + pause, pause]
