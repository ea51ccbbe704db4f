"""The command line: a file per command."""

import logging
import os
import signal
import sys
import threading
import warnings
from importlib import import_module
from typing import NoReturn

import click

from gpucollect._cli.signals import signals_wake_main_thread
from gpucollect._cli.streams import end_output, keep_output_for_results
from gpucollect._io.gc_tuning import search_rarely
from gpucollect._io.log import log
from gpucollect._text import describe, one_line
from gpucollect._version import __version__

_INTERRUPTED = 130
_EXIT_SECONDS = 1.0
_NAMES = ["serve", "collect", "top", "allocations", "pods", "jobs", "explain"]
_NAMES += ["report", "waste", "plugins", "new-plugin"]


class _Commands(click.Group):
    """A group that imports only the command that runs, which keeps an exporter small."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = cmd_name.replace("-", "_")
        return getattr(import_module(f"{__name__}.{name}"), name) if cmd_name in _NAMES else None


@click.group(
    cls=_Commands,
    commands=dict.fromkeys(_NAMES),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="gpucollect", message="%(prog)s %(version)s")
def _gpucollect() -> None:
    """Accelerator metrics: who holds each card, who is using it, and how we know."""


def main() -> NoReturn:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it were ignored, no command could fail.
    keep_output_for_results()
    status = run()
    end_output()
    # Python's own exit waits for any thread, child or exit hook that a plugin has left.
    timer = threading.Timer(_EXIT_SECONDS, os._exit, [status])
    timer.daemon = True
    timer.start()
    sys.exit(status)


def run() -> int:
    """Run the command in `sys.argv`, and give its exit status."""
    search_rarely()
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%FT%T%z"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    warnings.showwarning = lambda message, *_: log.warning("%s", one_line(str(message)))
    name = "kubectl gpucollect" if sys.argv[0].endswith("kubectl-gpucollect") else "gpucollect"
    try:
        with signals_wake_main_thread():
            status: int = _gpucollect.main(prog_name=name, standalone_mode=False) or 0
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        return _failed(error.format_message(), error.exit_code)
    except click.Abort:
        return _INTERRUPTED
    except SystemExit as ending:  # This is how click ends on a broken pipe.
        return int(ending.code or 0)
    except Exception as error:
        return _failed(describe(error), 1)
    return status


def _failed(message: str, status: int) -> int:
    click.echo(f"gpucollect: {one_line(message)}", err=True)
    return status
