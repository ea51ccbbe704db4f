"""What the table commands share: their options, their data and their output."""

import sys
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import click

from gpucollect._cli.options import SHORT_FLAGS
from gpucollect._cli.setup import Setup
from gpucollect._model.snapshot import Snapshot
from gpucollect._text import one_line
from gpucollect._views.levels import LABEL
from gpucollect._views.table import Row, as_csv, as_json

Command = TypeVar("Command", bound=Callable[..., Any])

_PROGRESS_SECONDS = 2.0
LISTED = (
    *("--agents.url", "--agents.prometheus-url", "--agents.selector", "--demo.enabled"),
    *("--kubernetes.files", "--kubernetes.kubeconfig", "--kubernetes.context", "--node-name"),
)
"""The flags in a table's --help. It accepts those of every source."""
OF_METRICS = "--schema", "--drop-metrics"


output_option = click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    help="Default: table.",
)


sort_option = click.option(
    "--sort",
    multiple=True,
    callback=lambda context, parameter, given: ",".join(given),
    metavar="COLUMN[:asc|:desc]",
    help="A heading or JSON key, or several with commas. Figures run down unless :asc.",
)


def table_options(command: Command) -> Command:
    only = "Only this namespace's pods. Repeatable. Default: all."
    label = "Add a column for this pod label. Repeatable."
    for option in (
        click.option("-n", "--namespace", "namespaces", multiple=True, metavar="NAME", help=only),
        click.option("-A", "--all-namespaces", is_flag=True, hidden=True, expose_value=False),
        click.option("-L", "--label-columns", multiple=True, metavar="KEY", help=label),
        sort_option,
    ):
        command = option(command)
    return output_option(command)


def check_flags(
    setup: Setup,
    *,
    refused: Collection[str] = (),
    ignored: Collection[str] = (),
    advice: str = "leave it out",
) -> None:
    """A flag that cannot act must not seem to. Both lists are patterns of such flags.

    A released command line must keep working, so its flags are only `ignored`, with a warning.
    """
    for flag in setup.typed:
        name = SHORT_FLAGS.get(flag, flag)
        if any(fnmatchcase(flag, pattern) for pattern in ignored):
            warn(f"{name} is ignored: it changes nothing in this command")
        elif any(fnmatchcase(flag, pattern) for pattern in refused):
            raise click.UsageError(f"{name} would change nothing in this command; {advice}")


def flags_of_sources(setup: Setup, *, but: Collection[str]) -> list[str]:
    return [f"--{name}.*" for name in setup.specs if name not in but]


def failures_of(snapshot: Snapshot) -> list[str]:
    """The sources that are down. If that leaves no card, the command has failed."""
    failures = [f"{s.name}: {s.error}" for s in snapshot.sources if s.state == "down"]
    if failures and not snapshot.devices:
        raise click.ClickException("; ".join(failures))
    return failures


def label_levels(setup: Setup, keys: Iterable[str]) -> list[str]:
    """The labels of -L, and those that an exporter would serve with the same flags."""
    given = split((*keys, *setup.typed.get("--kubernetes.pod-labels", ())))
    return list(dict.fromkeys(LABEL + key.removeprefix(LABEL) for key in given))


def split(words: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (p.strip() for word in words for p in word.split(",")))))


def print_rows(output: str, rows: Iterable[Row], keys: Sequence[str]) -> None:
    chosen = ({key: row[key] for key in keys} for row in rows)
    write(as_json(chosen) if output == "json" else as_csv(chosen, keys))


def print_lines(lines: Iterable[str]) -> None:
    write("".join(f"{line}\n" for line in lines))


def write(text: str) -> None:
    encoding = sys.stdout.encoding
    sys.stdout.write(text.encode(encoding, "backslashreplace").decode(encoding))
    sys.stdout.flush()


def can_print(text: str) -> bool:
    return text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding) == text


def warn(*warnings: str) -> None:
    for warning in dict.fromkeys(warnings):
        click.echo(f"gpucollect: {one_line(warning)}", err=True)


class Progress:
    """One line that changes on a terminal; elsewhere a line now and then."""

    def __init__(self) -> None:
        self._due = 0.0

    def __call__(self, resource: str, count: int, is_done: bool) -> None:
        text = f"listing {resource}: {count:,}" + (", done" if is_done else " so far")
        if sys.stderr.isatty():
            click.echo("\r" + (" " * 40 + "\r" if is_done else text), err=True, nl=False)
        elif is_done or time.monotonic() >= self._due:
            self._due = time.monotonic() + _PROGRESS_SECONDS
            click.echo(text, err=True)
