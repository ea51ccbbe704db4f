import subprocess
import sys
import threading

import pytest

from gpucollect import DaemonThreads
from support.programs import eventually


def named(name):
    return [thread for thread in threading.enumerate() if thread.name == name]


def test_calls_in_turn_share_one_thread_and_an_error_reaches_its_caller():
    pool = DaemonThreads("in-turn", 8)
    assert len({pool.submit(threading.get_ident).result() for _ in range(200)}) == 1
    with pytest.raises(SystemExit):
        pool.submit(sys.exit).result()
    pool.close(30)
    assert named("in-turn") == []
    assert pool.submit(lambda: 7).result() == 7
    del pool
    eventually(lambda: named("in-turn") == [])


def test_stuck_calls_take_threads_up_to_the_limit_and_the_rest_wait():
    pool, release = DaemonThreads("stuck", 3), threading.Event()
    calls = [pool.submit(release.wait) for _ in range(2)]
    assert pool.submit(lambda: "free").result(30) == "free"
    calls += [pool.submit(release.wait) for _ in range(4)]
    assert len(named("stuck")) == 3
    release.set()
    assert [call.result(30) for call in calls] == [True] * 6
    pool.close(30)
    assert named("stuck") == []


def test_it_works_after_a_fork_and_a_hung_call_does_not_hold_up_the_exit():
    program = """
import os, time, gpucollect
pool = gpucollect.DaemonThreads("x")
pool.submit(int).result()
if os.fork() == 0:
    os._exit(pool.submit(lambda: 5).result(30))
print(os.waitstatus_to_exitcode(os.wait()[1]))
pool.submit(lambda: time.sleep(3600))
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60) == b"5\n"
