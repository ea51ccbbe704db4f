"""Compare gpucollect with nvidia-smi, at rest and under load. It changes no setting."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean

from on_card.figures import PROCESS_MEMORY, Row
from on_card.programs import CannotCheck, running
from on_card.readers import Card, Exporter, Key, Smi
from on_card.report import INCOMPLETE, Report

# The MiB that each load holds, and the fraction of time for which it keeps the card busy.
_LOADS = {"One load": (512, 0.6), "Two loads, time-sliced": (256, 0.2)}
_LEAST_BUSY_PERCENT = 10
_LEAST_SAMPLES = 3
# What is left of five minutes is for unpacking, and for ending children that hang.
_LIMIT_SECONDS = 260
_STOPS = (signal.SIGALRM, signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PYTHON = (sys.executable, "-S", "-P", "-m")


class _Stopped(BaseException):
    """It must get past every handler of ordinary errors."""


@contextmanager
def _serving(report: Report) -> Iterator[Exporter]:
    flags = ("--source=nvidia", "--node-name=check", "--timeout=20", "--cache-seconds=0")
    command = (*_PYTHON, "gpucollect", "serve", *flags, "--web.listen-address=127.0.0.1:0")
    with tempfile.NamedTemporaryFile("a") as output, running(*command, output=output) as serve:
        log = Path(output.name)
        try:
            while not (url := Exporter.url_in(log.read_text(errors="replace"))):
                if serve.poll() is not None:
                    raise CannotCheck("gpucollect did not start; its log is in the report")
                time.sleep(0.1)
            yield Exporter(url)
        finally:
            report.log = log.read_text(errors="replace")


@contextmanager
def _loading(card: Card, mib: int, duty: float) -> Iterator[int]:
    command = (*_PYTHON, "on_card.load", str(mib), str(duty))
    # The driver would keep the compiled kernel in the user's home.
    with running(*command, CUDA_VISIBLE_DEVICES=card.uuid, CUDA_CACHE_DISABLE="1") as load:
        assert load.stdout
        last = "it crashed"
        for line in load.stdout:  # A library that shares the card may print lines of its own.
            if (last := line.strip()) == "ready":
                break
        else:
            raise CannotCheck(f"cannot put a load on card {card.number}: {last}")
        yield load.pid
        if load.poll() is not None:
            raise CannotCheck(f"the load on card {card.number} ended early")


def _card_to_load(smi: Smi, index: str | None) -> Card:
    """Somebody else's work is slowed down only on request."""
    if index is not None:
        return next(card for card in smi.cards if card.number == index)
    in_use = {uuid for uuid, _, _ in smi.processes()}
    for card in smi.cards:
        if card.uuid not in in_use:
            return card
    raise CannotCheck("every card is in use, so none was loaded; --card N loads one all the same")


def _differences(smi: Smi, exporter: Exporter) -> Iterator[str]:
    snapshot = exporter.snapshot()
    found = {device.id: device for device in snapshot.devices}
    failure = next((source.error for source in snapshot.sources if source.error), None)
    for card in smi.cards:
        device = found.pop(card.uuid, None)
        if not (device and device.up):
            cause = device.error if device else failure or "it is not listed"
            yield f"gpucollect cannot read card {card.number}: {cause}"
        elif (device.model, device.driver_version) != (card.model, card.driver):
            yield f"gpucollect takes card {card.number} for {device.model}, {device.driver_version}"
    if found:
        yield f"cards that only gpucollect lists: {len(found)}"


def _compare(smi: Smi, exporter: Exporter, seconds: float, loads: list[int]) -> list[Row]:
    ours: dict[Key, list[float]] = defaultdict(list)
    theirs: dict[Key, list[float]] = defaultdict(list)
    rounds, until = 0, time.monotonic() + seconds
    with running("nvidia-smi", "pmon", "-s", "u", "-c", str(max(int(seconds), 1))) as pmon:
        while rounds < _LEAST_SAMPLES or time.monotonic() < until:
            rounds += 1
            for reader, values in ((smi, theirs), (exporter, ours)):
                for key, value in reader.read():
                    values[key].append(value)
            time.sleep(seconds / 25)
        for key, value in smi.from_pmon(pmon.communicate()[0]):
            theirs[key].append(value)

    # A process that came or went meanwhile may have been seen by only one of the two.
    steady = [k for k in theirs if k.figure == PROCESS_MEMORY and len(theirs[k]) == rounds]
    pids = dict.fromkeys(key.pid for key in steady)
    names = {pid: f"process {n}" for n, pid in enumerate(pids, 1)} | {None: ""}
    names |= {pid: f"load {n}" for n, pid in enumerate(loads, 1)}
    return [
        Row(f"card {card.number}", names[key.pid], key.figure, ours[key], theirs[key])
        for card in smi.cards
        for key in dict.fromkeys((*theirs, *ours))
        if key.uuid == card.uuid and key.pid in names
    ]


def _was_busy(card: Card, rows: list[Row]) -> bool:
    wanted = f"card {card.number}", "utilization.gpu"
    seen = [row.theirs for row in rows if (row.card, row.figure.field) == wanted and row.theirs]
    return any(mean(percents) >= _LEAST_BUSY_PERCENT for percents in seen)


def _check(report: Report, index: str | None, seconds: float) -> None:
    if not shutil.which("nvidia-smi"):
        raise CannotCheck("nvidia-smi is not on the PATH; is the NVIDIA driver installed?")
    with _serving(report) as exporter, ExitStack() as stack:
        exporter.snapshot()  # This opens the driver, without which each nvidia-smi takes seconds.
        smi = Smi()
        report.cards = smi.cards
        if not any(index in (None, card.number) for card in smi.cards):
            raise CannotCheck(f"nvidia-smi lists no card {index or 'at all'}")
        report.differences += _differences(smi, exporter)
        print("At rest", file=sys.stderr)
        report.phases["At rest"] = _compare(smi, exporter, seconds, [])

        card, loads = _card_to_load(smi, index), []
        for name, (mib, duty) in _LOADS.items():
            print(title := f"{name}, on card {card.number}", file=sys.stderr)
            loads.append(stack.enter_context(_loading(card, mib, duty)))
            time.sleep(seconds / 3)  # The driver's averages must forget what came before.
            report.phases[title] = rows = _compare(smi, exporter, seconds, loads)
            if not _was_busy(card, rows):
                raise CannotCheck(f"nvidia-smi shows no load on card {card.number}, as under MIG")


def _stop(number: int, _: object) -> None:
    _ignore_signals()
    is_late = number == signal.SIGALRM
    raise _Stopped("it ran out of time; the driver may hang" if is_late else "it was interrupted")


def _ignore_signals() -> None:
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="hardware-check", description=__doc__)
    add = parser.add_argument
    add("--card", metavar="N", help="the card to load; by default the first that runs nothing")
    add("--seconds", type=float, default=25, help="for each of the three comparisons; default 25")
    add("--report", type=Path, default="gpucollect-report.txt", metavar="FILE")
    options = parser.parse_args()
    if not 0 < options.seconds <= 50:
        parser.error("--seconds must be above 0 and at most 50")
    return options


def main() -> int:
    options, report = _options(), Report()
    try:
        options.report.touch()
    except OSError as error:
        cause = f"cannot write {options.report}: {error.strerror}; see --report"
        print("hardware-check:", cause, file=sys.stderr)
        return INCOMPLETE
    try:
        for number in _STOPS:
            signal.signal(number, _stop)
        signal.alarm(_LIMIT_SECONDS)
        _check(report, options.card, options.seconds)
    except (CannotCheck, _Stopped) as error:
        report.gaps.append(str(error))
    except Exception as error:  # What was compared until then is still worth a report.
        report.gaps.append(f"the check broke: {type(error).__name__}: {error}")
    _ignore_signals()
    options.report.write_text(report.text(), encoding="utf-8")
    print(f"{report.summary()}\nThe report is in {options.report}")
    return report.status


if __name__ == "__main__":
    sys.exit(main())
