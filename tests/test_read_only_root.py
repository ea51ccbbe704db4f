"""A container with a read-only root, and a Python without `os.memfd_create`, like conda's."""

import os
import tempfile

import pytest

from gpucollect import run_command
from gpucollect._runtime.worker.marks import marks_on, new_board

pytestmark = pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="needs /dev/shm")


@pytest.fixture
def confine(monkeypatch, tmp_path):
    """Only around the call, since pytest needs a temporary folder too."""

    def call(function, *arguments):
        with monkeypatch.context() as patch:
            patch.delattr(os, "memfd_create", raising=False)
            patch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
            return function(*arguments)

    return call


def test_a_command_can_be_run(confine):
    assert confine(run_command, ["echo", "hello"], 60) == "hello\n"


def test_a_worker_gets_its_board(confine):
    with os.fdopen(confine(new_board)) as board:
        assert marks_on(board.fileno()) == []
