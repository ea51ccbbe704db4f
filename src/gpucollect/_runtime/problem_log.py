"""Log a problem when it appears and when it ends, not on every cycle."""

import re
from collections.abc import Hashable

from gpucollect._io.log import log
from gpucollect._model.problems import Problem
from gpucollect._model.snapshot import Snapshot
from gpucollect._text import one_line

# A server's warning can quote a time that differs in each cycle.
_MEASUREMENT = re.compile(r"\b\d[\d.]* ?[nuµm]?s\b")


class ProblemLog:
    def __init__(self) -> None:
        self._open: set[Hashable] = set()

    def record(self, snapshot: Snapshot) -> None:
        problems = {_key(one): one for one in snapshot.problems if one.severity != "advice"}
        for key, problem in problems.items():
            if key not in self._open:
                log.warning("%s", problem.message)
        for source in snapshot.sources:
            if source.up and source.name in self._open:
                log.info("source %s is up again", source.name)
        for device in snapshot.devices:
            if device.up and (device.node, device.id) in self._open:
                log.info("device %s is up again", one_line(device.id))
        self._open = set(problems)


def _key(problem: Problem) -> Hashable:
    """What is down stays one problem while its cause changes."""
    if problem.severity != "error":
        return problem.code, problem.source, _MEASUREMENT.sub("", problem.message)
    return (problem.node, problem.subject) if problem.node else problem.source
