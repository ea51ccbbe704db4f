"""The report, which holds nothing that identifies the machine or its users."""

import getpass
import platform
import re
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from statistics import mean, pstdev

from on_card.figures import Row
from on_card.readers import Card

AGREE, DISAGREE, INCOMPLETE = range(3)
_PRIVATE = {
    r"\w+://\S+": "URL",
    r"(?<![\w>])/(?!dev/nvidia)[^\s:,;'\"]+": "PATH",
    r"\b(GPU|MIG)-[0-9a-f-]{8,}": "UUID",
    r"\b[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.\d": "BUS",
    r"\b\d+(\.\d+){3}\b": "ADDRESS",
    r"\b[0-9a-f][0-9a-f-]{11,}\b": "ID",
    r"(?i)\b(pid|process)(s|es)? \d+(, \d+)*": r"\1 N",
}
_MOST_LOG_LINES = 40


@dataclass
class Report:
    cards: list[Card] = field(default_factory=list)
    phases: dict[str, list[Row]] = field(default_factory=dict)
    differences: list[str] = field(default_factory=list)
    """Those that are not in a figure."""
    gaps: list[str] = field(default_factory=list)
    """Why a part of the check did not run."""
    log: str = ""

    @property
    def status(self) -> int:
        if self.differences or any(row.is_wrong for row in self._rows()):
            return DISAGREE
        return INCOMPLETE if self.gaps else AGREE

    def summary(self) -> str:
        agreeing = sum(row.verdict == "ok" for row in self._rows())
        wrong = sum(row.is_wrong for row in self._rows()) + len(self.differences)
        word = ("PASSED", "FAILED", "INCOMPLETE")[self.status]
        lines = [f"{word}: {agreeing} figures agree with nvidia-smi, and {wrong} do not"]
        lines += (f"  {self._scrubbed(line)}" for line in (*self.differences, *self.gaps))
        return "\n".join(lines)

    def text(self) -> str:
        lines = [self.summary(), "", *_versions()]
        lines += (f"card {card.number}: {card.model}, driver {card.driver}" for card in self.cards)
        for title, rows in self.phases.items():
            heading = _line("mean (standard deviation)", "gpucollect", "nvidia-smi", "")
            lines += ("", title, heading, *map(_row, rows))
        log = [line.split(" ", 1)[-1] for line in self.log.splitlines()[-_MOST_LOG_LINES:]]
        if log:
            lines += ("", "gpucollect's log", *(f"  {self._scrubbed(line)}" for line in log))
        return "\n".join(lines) + "\n"

    def _rows(self) -> list[Row]:
        return [row for rows in self.phases.values() for row in rows]

    def _scrubbed(self, text: str) -> str:
        """Other programs' messages can quote anything."""
        for card in self.cards:
            text = text.replace(card.uuid, f"<card {card.number}>")
        for pattern, replacement in _PRIVATE.items():
            text = re.sub(pattern, replacement, text)
        names = [platform.node(), platform.node().partition(".")[0]]
        with suppress(KeyError, OSError):
            names.append(getpass.getuser())
        for name in filter(None, names):
            text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "NAME", text)
        return text


def _versions() -> list[str]:
    commit = Path(__file__).with_name("commit").read_text()
    kernel = re.split(r"[^\d.]", platform.release())[0]  # The rest can name its owner.
    return [
        f"gpucollect {version('gpucollect')} ({commit}), nvidia-ml-py {version('nvidia-ml-py')}",
        f"Python {platform.python_version()}, Linux {kernel} on {platform.machine()}",
    ]


def _row(row: Row) -> str:
    name = " ".join(filter(None, (row.card, row.process, row.figure.field, row.figure.unit)))
    return _line(name, _spread(row.ours), _spread(row.theirs), row.verdict)


def _line(name: str, ours: str, theirs: str, verdict: str) -> str:
    return f"  {name:52} {ours:>18} {theirs:>18}  {verdict}".rstrip()


def _spread(values: list[float]) -> str:
    return f"{mean(values):.1f} ({pstdev(values):.1f})" if values else "-"
