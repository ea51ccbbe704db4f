"""`isolate=True` keeps a driver's crash from a host program, and leaves that program alone."""

import json
import subprocess
import sys

import pytest

import gpucollect
from gpucollect._runtime.worker.process import WorkerProcess
from gpucollect._runtime.worker.wire import Start
from gpucollect.testing import fixed_source
from support.docs import blocks
from support.nvml import card, uuid
from support.programs import ROOT, end

# It has no `if __name__ == "__main__"`, so a worker that imported it would run it again.
HOST = """
import json, os, pathlib, re, signal, socket, sys, threading, time
import gpucollect, gpucollect_nvidia

results = open(sys.argv[1], "a", buffering=1)

def say(value):
    print(json.dumps(value), file=results)

def watts(collector):
    return [card.power_watts for card in collector.snapshot().devices]

def children():
    files = pathlib.Path("/proc/self/task").glob("*/children")
    return [int(pid) for file in files for pid in file.read_text().split()]

def kill(pid):
    os.kill(pid, signal.SIGKILL)
    while list(pathlib.Path(f"/proc/{pid}").glob("task/*/fd/0")):
        time.sleep(0.01)

def from_plugins(isolate=True, only=("nvidia",), **more):
    options = {"node": "n", "timeout": 60, "isolate": isolate}
    return gpucollect.Collector.from_plugins(only=only, **options, **more)

def from_specs(spec=gpucollect_nvidia.SOURCE, **more):
    return gpucollect.Collector([spec], node="n", timeout=60, isolate=True, **more)
"""
ACME = """
import msgspec, os, gpucollect as g

class Settings(msgspec.Struct, frozen=True, kw_only=True):
    watts: float = 1

class Acme:
    def __init__(self, settings):
        self.watts = settings.watts
    def read(self, timeout):
        one = g.Device(id=str(os.getpid()), vendor="acme", power_watts=self.watts)
        return g.Reading(devices=[one])
    def close(self): ...

WITH_A_LAMBDA = g.SourceSpec(name="acme", open=lambda s: Acme(s), settings=Settings, isolate=True)

def made_on_the_spot(isolate=True):
    return g.SourceSpec(name="acme", open=Acme, settings=Settings, isolate=isolate)

@g.hookimpl
def gpucollect_sources():
    return [g.SourceSpec(name="acme", open=lambda s: Acme(s), settings=Settings, isolate=True)]
"""
GUARDED = """
import msgspec, os, gpucollect as g

class Settings(msgspec.Struct):
    collector: g.Context = g.Context()

class Acme:
    def __init__(self, settings):
        self.guard = settings.collector.guard
    def read(self, timeout):
        return g.Reading(devices=[read_card(self.guard, index) for index in range(3)])
    def close(self): ...

@g.hookimpl
def gpucollect_sources():
    return [g.SourceSpec(name="acme", open=Acme, settings=Settings, isolate=True)]
"""
CRASH = {"crash.1.nvmlDeviceGetPowerUsage": 1}


@pytest.fixture
def host(tmp_path):
    """Runs a program, and gives what it said."""

    def run(program, status=0):
        (tmp_path / "host.py").write_text(HOST + program)
        command = [sys.executable, tmp_path / "host.py", tmp_path / "said"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        assert "Traceback" not in result.stderr
        return [json.loads(line) for line in (tmp_path / "said").read_text().splitlines()]

    return run


def test_without_it_the_crash_is_the_hosts(driver, host):
    driver.set(card(0), card(1), CRASH)
    assert host("say(watts(from_plugins(isolate=False)))", status=-11) == []


@pytest.mark.parametrize("make", ["from_plugins", "from_specs"])
def test_a_crash_costs_one_card_and_the_host_is_left_as_it_was(driver, host, make):
    driver.set(card(0), card(1), card(2, power=70_000), CRASH)
    before, cards, during, is_loaded, after = host(f"""
def signals():
    masks = re.findall(r"Sig(?:Blk|Ign|Cgt):\\s*(\\w+)", open("/proc/self/status").read())
    # The C library takes signals 32 and 33 for itself once there is a thread.
    return [int(mask, 16) & ~(3 << 31) for mask in masks]

def held():
    return [signals(), threading.active_count(), len(os.listdir("/proc/self/fd")), children()]

say(held())
with {make}() as collector:
    say({{card.id: card.power_watts for card in collector.snapshot().devices}})
    say(signals())
    say("libnvidia-ml" in open("/proc/self/maps").read() or "pynvml" in sys.modules)
say(held())
""")
    assert cards == {uuid(0): 312.5, uuid(1): None, uuid(2): 70}
    assert (during, is_loaded, after) == (before[0], False, before)


@pytest.mark.parametrize(
    "habit",
    [
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL)",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())",
        "socket.setdefaulttimeout(0.001)",
        "os.closerange(0, 3)",
    ],
    ids=["SIGPIPE kills", "SIGCHLD ignored", "signals blocked", "sockets time out", "no streams"],
)
def test_a_daemons_habits_change_nothing(driver, host, habit):
    driver.set(card(0), card(1), CRASH)
    said = host(f"""
{habit}
with from_specs() as collector:
    say(watts(collector))
    kill(*children())
    say(watts(collector))
    say(collector.snapshot().sources[0].restarts)
""")
    # The card crashes the shared worker and then its own. The third death is from outside.
    assert said == [[312.5, None], [312.5, None], 3]


@pytest.mark.parametrize("reads", [True, False], ids=["reads", "only closes"])
def test_a_fork_leaves_its_parents_worker_alone(driver, host, reads):
    first, *of_fork, last = host(f"""
with from_specs() as collector:
    say([watts(collector), children()])
    if not (fork := os.fork()):
        {reads} and say([watts(collector), len(children())])
        sys.exit()
    assert os.waitpid(fork, 0)[1] == 0
    say([watts(collector), children()])
""")
    assert (first[0], last) == ([312.5], first)
    assert of_fork == [[[312.5], 1]] * reads


def test_each_kind_of_spec_reaches_its_worker_with_its_settings(install, host):
    install("acme", ACME)
    said = host("""
from types import MappingProxyType
import plugin_acme as acme

for collector in (
    from_plugins(only=["acme"], settings={"acme": MappingProxyType({"watts": "5"})}),
    from_specs(acme.WITH_A_LAMBDA, settings={"acme": acme.Settings(watts=6)}),
    from_specs(acme.made_on_the_spot(), settings={"acme": {"watts": 7}}),
    from_specs(acme.made_on_the_spot(isolate=False)),
):
    with collector:
        (card,) = collector.snapshot().devices
        say([card.power_watts, card.id == str(os.getpid())])
""")
    assert said == [[5, False], [6, False], [7, False], [1, True]]


def test_a_source_of_the_main_module_is_refused_by_name(host):
    (message,) = host("""
class Mine: ...
SOURCE = gpucollect.SourceSpec(name="mine", open=Mine, isolate=True)
try:
    from_specs(SOURCE)
except ValueError as error:
    say(str(error))
""")
    assert message.startswith("mine cannot run in a worker: Mine is in the program's main module")


def test_a_source_that_only_this_process_has_is_refused():
    with pytest.raises(ValueError, match=r"^local cannot run in a worker: .*top level of a module"):
        gpucollect.Collector([fixed_source(name="local", isolate=True)], node="n", isolate=True)


def test_a_stranger_that_has_a_dead_workers_number_is_not_killed():
    worker = WorkerProcess(Start("s", b"", {}), print)
    end(worker._process)
    stranger = subprocess.Popen(["sleep", "60"], process_group=0)
    worker._process.pid = stranger.pid
    worker.stop(gently=False)
    assert end(stranger) == -15


def test_the_manuals_guard_contains_a_crash_in_any_plugin(install, host):
    section = (ROOT / "docs/plugins.md").read_text().partition("### Mark each driver call")[2]
    example = blocks(section, "python")[0].partition("assert")[0]
    example = example.replace("250.0", "(os.abort() if index == 1 else 250)")
    example = example.replace("61.0", "(os.abort() if index == 2 else 61)")
    install("acme", example + GUARDED)
    said = host("""
with from_plugins(only=["acme"]) as collector:
    say([[d.up, d.power_watts, d.temperature_celsius] for d in collector.snapshot().devices])
""")
    assert said == [[[True, 250, 61], [False, None, None], [True, 250, None]]]
