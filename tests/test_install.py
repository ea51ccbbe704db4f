"""The project, and plugins beside it, installed as their users install them."""

import os
import re
import shutil
import signal
import sys
import zipfile

import pytest

from support.chart import pod_of, rendered
from support.cli import http_get
from support.docs import blocks
from support.programs import PIP_HOME, ROOT, check, eventually, require, spawn
from support.series import Series

BUILT_IN = {"agents", "ascend", "demo", "hami-core", "kubelet", "kubernetes", "nvidia"} | {
    "slurm",
    "amd",
    "amdgpu",
    "cambricon",
    "dcgm",
    "hygon",
    "intel",
    "intel-gpu",
    "metax",
}


def clone_into(parent):
    """A repository of the working tree, so that changes not yet committed are tested too."""
    git, folder = require("git"), parent / "clone"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    check(git, "init", "--quiet", cwd=folder)
    check(git, "add", ".", cwd=folder)
    check(git, *author, "commit", "--quiet", "--no-gpg-sign", "--message=test", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    clone = clone_into(folder)
    check(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, clone)
    shutil.rmtree(clone)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def environment(wheel):
    """The tests of plugins share it, and add their packages to it."""
    folder = wheel.with_name("environment")
    check(sys.executable, "-m", "venv", folder)
    check(folder / "bin/pip", "install", "--quiet", "--no-compile", wheel)
    return folder


def assert_works(environment):
    program = environment / "bin/gpucollect"
    listed = check(program, "plugins", cwd=environment)
    assert set(re.findall(r" gpucollect \S+ +source ([\w-]+) ", listed)) == BUILT_IN
    assert "'gpucollect[kubelet]'" in check(program, "plugins", "--kubelet.socket=none.sock")
    series = Series(check(program, "collect", "--demo", cwd=environment))
    assert series.use("classify-0")[0] == 10485760000


def test_a_wheel(wheel, environment):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {
        "gpucollect/py.typed",
        "gpucollect_ascend/py.typed",
        "gpucollect/snapshot.schema.json",
    } <= set(names)
    assert any(name.endswith("/LICENSE") for name in names)
    assert not any("tests/" in name for name in names)
    assert_works(environment)


def test_pip_install_from_git(tmp_path):
    clone, folder = clone_into(tmp_path), tmp_path / "environment"
    check(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    check(*pip, "install", "--quiet", "--no-compile", f"git+file://{clone}")
    shutil.rmtree(clone)
    assert_works(folder)


def test_make_demo(tmp_path):
    clone = clone_into(tmp_path)
    log = tmp_path / "make.log"
    flags = (f"PYTHON={sys.executable}", "DEMO_FLAGS=--web.listen-address=127.0.0.1:0")
    options = {"cwd": clone, "env": os.environ | PIP_HOME, "start_new_session": True}
    make = spawn([require("make"), "demo", *flags], log, **options)
    try:
        eventually(lambda: "serving" in log.read_text() or make.poll() is not None, seconds=900)
        assert make.poll() is None, log.read_text()
        url = re.search(r"serving node demo at (\S+)", log.read_text())[1]
        assert Series(http_get(url)).value("source_up", source="demo") == 1
    finally:
        if make.poll() is None:
            os.killpg(make.pid, signal.SIGTERM)
        make.wait()


@pytest.fixture
def shell(environment, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(environment / "bin"), prepend=os.pathsep)
    return lambda script, cwd=tmp_path: check("bash", "-ec", script, cwd=cwd)


def test_a_new_plugin_works_unedited_by_its_own_readme(shell, tmp_path):
    shell("gpucollect new-plugin My-Card")
    folder = tmp_path / "gpucollect-my-card"
    (script,) = blocks((folder / "README.md").read_text(), "sh")
    output = shell(script, cwd=folder)
    assert "4 passed" in output
    assert re.search(r"my-card +gpucollect-my-card 0.1.0 +source my-card +inactive", output)
    assert 'utilization_ratio{device_uuid="SN-1",node="n1",vendor="my-card"} 0.55' in output
    check(
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=E,F,B,UP",
        "--line-length=100",
        folder,
    )


def test_the_tutorial(shell, tmp_path):
    """Its blocks run in order: files are written, commands run, and transcripts must match."""
    text = (ROOT / "docs/plugins.md").read_text().partition("## Going further")[0]
    steps = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in steps} == {"sh", "python", "console", "yaml"}
    folder = tmp_path / "gpucollect-acme"
    for language, code in steps:
        if language in ("python", "yaml"):
            (folder / code.partition("\n")[0].removeprefix("# ")).write_text(code)
        elif language == "sh":
            shell(code, cwd=folder if folder.exists() else tmp_path)
        else:
            command, _, expected = code.removeprefix("$ ").partition("\n")
            assert shell(command, cwd=folder).split() == expected.split()

    pod = pod_of(rendered(f"--values={folder}/acme.yaml")["DaemonSet", "gpucollect-acme"])
    assert pod["initContainers"][0]["args"] == ["gpucollect-acme==0.1.0"]
    (flag,) = (word for word in pod["containers"][0]["args"] if word.startswith("--acme."))
    assert "/opt/acme/bin/acme-smi is not installed" in shell(f"gpucollect plugins {flag}")


def test_the_example_plugin(shell, tmp_path):
    example = "examples/intel-npu"
    shutil.copytree(ROOT / example, tmp_path / example)
    (script,) = blocks((ROOT / example / "README.md").read_text(), "sh")
    install, test, _ = script.splitlines()  # The last line would read this machine's own cards.
    assert "2 passed" in shell(f"{install}\n{test}")
    assert re.search(r"intel-npu +gpucollect-intel-npu", shell("gpucollect plugins --demo"))
    assert Series(shell("gpucollect collect --demo")).value("source_up") == 1
