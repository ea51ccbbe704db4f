"""Outside programs, and waiting for them."""

import atexit
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# pip may need its user's own configuration to find a package index.
PIP_HOME = {"HOME": os.environ.get("HOME", "")}


def check(*command, cwd=None):
    result = subprocess.run(
        command, cwd=cwd, env=os.environ | PIP_HOME, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def missing(what):
    """Skip on a developer's machine. In CI a skip would pass for a success, so fail."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what} is missing, and CI=true")
    pytest.skip(f"{what} is missing; see CONTRIBUTING.md")


def require(program):
    return shutil.which(program) or missing(program)


def free_ports(count):
    """They stay bound, so no other test is given one, but a server that names one can listen."""
    held = [socket.socket() for _ in range(count)]
    for sock in held:
        atexit.register(sock.close)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("127.0.0.1", 0))
    return [sock.getsockname()[1] for sock in held]


def eventually(check, seconds=60):
    """Repeat `check` until it neither fails nor gives False or None; return what it gave."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            assert result is not None
            assert result is not False
        except (AssertionError, OSError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        else:
            return result


def soon(check):
    """Run these assertions until they hold, since one slow scrape hides a target's series."""
    eventually(lambda: check() or True)


def spawn(command, log, **options):
    with log.open("ab") as output:
        return subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
        )


def end(process):
    process.terminate()
    try:
        return process.wait(15)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def limited(command, limits):
    """The command under bash's `ulimit`."""
    return ["bash", "-c", f'ulimit {limits} && exec "$@"', "bash", *command]
