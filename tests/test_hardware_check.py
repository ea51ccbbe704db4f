"""`make hardware-check`, rehearsed with a bare Python, no index and the stand-in driver."""

import platform
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import hardware_check
from support import GIB, MIB, nvml
from support.nvml import card, uuid
from support.programs import ROOT, check, eventually, require

OWN = "{}.{}".format(*sys.version_info)
OTHER = "3.13" if OWN == "3.12" else "3.12"
STAND_INS = Path(nvml.__file__).parent
IN_USE = card(0, compute=f"4000001:{GIB}", samples="4000001:37:100")
FREE = card(1, utilization=0, memory=f"{80 * GIB} {512 * MIB} 0") | {"1.clock.1": 1980}


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """It has the folder, which was made elsewhere; a Python without pip; and the driver."""
    root = tmp_path_factory.mktemp("machine")
    made = root / "made here"
    choices = (f"FOR_PYTHON={OWN} {OTHER}", f"FOR_MACHINE={platform.machine()}", f"FOLDER={made}")
    check(
        require("make"), "hardware-check", f"BIN={Path(sys.executable).parent}", *choices, cwd=ROOT
    )
    made.rename(root / "hardware-check")
    check(sys.executable, "-m", "venv", "--without-pip", root)
    check(require("cc"), "-shared", "-fPIC", "-o", root / "libcuda.so.1", STAND_INS / "cuda.c")
    smi = root / "bin/nvidia-smi"
    smi.write_text(f"#!{root}/bin/python -S\n{(STAND_INS / 'smi.py').read_text()}")
    smi.chmod(0o755)
    return root


@pytest.fixture
def start(machine, driver, nvml_library, tmp_path):
    def begin(*flags, folder=machine / "hardware-check", **more):
        (tmp_path / "home").mkdir(exist_ok=True)
        variables = {
            "PATH": machine / "bin",
            "HOME": tmp_path / "home",
            "TMPDIR": tmp_path / "home",
            "USER": "a-user",
            "LD_LIBRARY_PATH": f"{nvml_library}:{machine}",
            "NVML_SCENARIO": driver.path,
            "CUDA_ANNOUNCE": machine / "bin/nvidia-smi",
            "GPUCOLLECT_DISABLE": "nvidia",
        }
        command = [machine / "bin/python3", folder, "--seconds=0.01", *flags]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env=variables | more, cwd=tmp_path, **streams)

    return begin


@pytest.fixture
def finish(tmp_path):
    def report(process, status):
        output = process.communicate(timeout=300)[0]
        assert process.returncode == status, output
        assert list((tmp_path / "home").iterdir()) == []
        assert not list(tmp_path.glob("*.changed"))
        return re.sub(" +", " ", (tmp_path / "gpucollect-report.txt").read_text())

    return report


def test_it_passes_on_a_free_card_and_names_nobody(driver, start, finish):
    driver.set(IN_USE, FREE)
    report = finish(start(), 0)
    assert report.startswith("PASSED")
    at_rest, one, two = report.split("\n\n")[2:5]
    assert "card 1 utilization.gpu % 0.0 (0.0) 0.0 (0.0) ok" in at_rest
    assert "card 1 clocks.sm MHz 1980.0 (0.0) 1980.0 (0.0) ok" in at_rest
    assert "card 0 process 1 memory MiB 1024.0 (0.0) 1024.0 (0.0) ok" in at_rest
    assert "card 1 load 1 utilization % 30.0 (0.0) 30.0 (0.0) ok" in one
    assert "card 1 memory.used MiB 768.0 (0.0) 768.0 (0.0) ok" in two
    assert not re.search("5eed|4000001|secret|1A:00|/", report)
    for pid in re.findall(r"(\d+):30:", driver.path.read_text()):
        assert not Path("/proc", pid).exists()


def test_it_fails_for_each_figure_that_disagrees(driver, start, finish):
    lies = {"power.draw": 300, "fan.speed": 40, "mib": 900, "sm": 60, "name": "Other"}
    driver.set(IN_USE, {f"smi.0.{field}": value for field, value in lies.items()})
    report = finish(start(), 1)
    assert report.startswith("FAILED")
    assert set(re.findall(r"card 0 (.*) (?:DIFFERS|MISSING)", report)) == {
        "power.draw W 312.5 (0.0) 300.0 (0.0)",
        "fan.speed % - 40.0 (0.0)",
        "process 1 memory MiB 1024.0 (0.0) 900.0 (0.0)",
        "process 1 utilization % 37.0 (0.0) 60.0 (0.0)",
    }
    assert "takes card 0 for NVIDIA H100" in report
    assert "every card is in use, so none was loaded" in report


@pytest.mark.parametrize(
    ("scenario", "variables", "cause"),
    [
        ({}, {"CUDA_FAILURE": "46"}, "cannot put a load on card 0: cuInit gave CUDA_ERROR_"),
        ({}, {"CUDA_ANNOUNCE": shutil.which("true")}, "shows no load on card 0"),
        ({}, {"PATH": "/none"}, "nvidia-smi is not on the PATH"),
        (
            {"smi.fails": f"{platform.node()} a-user /x {uuid(0)} 0000:1A:00.0 1.2.3.4 pid 7"},
            {},
            "nvidia-smi failed: NAME NAME PATH UUID BUS ADDRESS pid N\n",
        ),
    ],
    ids=["no CUDA", "no load", "no nvidia-smi", "private words"],
)
def test_what_could_not_be_checked_is_no_pass(driver, start, finish, scenario, variables, cause):
    driver.set(card(0, utilization=0), scenario)
    report = finish(start(**variables), 2)
    assert report.startswith("INCOMPLETE")
    assert cause in report


def test_a_hung_driver_ends_in_a_report_at_the_time_limit(machine, driver, start, finish, tmp_path):
    folder = shutil.copytree(machine / "hardware-check", tmp_path / "hurried")
    program = folder / "on_card/check.py"
    program.write_text(re.sub(r"(?m)^(_LIMIT_SECONDS =).*", r"\1 1", program.read_text()))
    driver.set(card(0), {"delay.nvmlDeviceGetCount_v2": 3_600_000})
    assert "ran out of time" in finish(start(folder=folder), 2)


def test_an_interrupted_check_ends_its_load(driver, start, finish):
    driver.set(IN_USE, {"smi.stalls": 1})
    process = start("--card=0")
    load = eventually(lambda: re.search(r"(\d+):30:", driver.path.read_text()))[1]
    process.terminate()
    assert "interrupted" in finish(process, 2)
    assert not Path("/proc", load).exists()


def test_another_pythons_wheels_are_there_and_are_not_used_by_mistake(machine, start, tmp_path):
    folder = shutil.copytree(machine / "hardware-check", tmp_path / "other")
    own, other = (folder / f"wheels/{python}-{platform.machine()}" for python in (OWN, OTHER))
    names = [{wheel.name.partition("-")[0] for wheel in one.iterdir()} for one in (own, other)]
    assert names[0] == names[1]
    assert list(other.glob(f"msgspec-*-cp{OTHER.replace('.', '')}-*"))
    shutil.rmtree(own)
    process = start(folder=folder)
    (line,) = process.communicate()[0].splitlines()
    assert (process.returncode, f"the wheels are for {OTHER}" in line) == (2, True)


def test_a_dependency_of_the_chosen_python_alone_is_packed(tmp_path, monkeypatch):
    needs = {"top": f'Requires-Dist: backport; python_version == "{OTHER}"\n', "backport": ""}
    for name, line in needs.items():
        with zipfile.ZipFile(tmp_path / f"{name}-1-py3-none-any.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{line}"
            wheel.writestr(f"{name}-1.dist-info/METADATA", metadata)
            wheel.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    hardware_check.download("top", OTHER, "x86_64", tmp_path / "wheels")
    assert {wheel.name.partition("-")[0] for wheel in (tmp_path / "wheels").iterdir()} == {*needs}
