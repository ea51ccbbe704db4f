"""Plugins in distributions of their own, installed beside a wheel of gpucollect."""

import os
import re
import shutil
import sys

import pytest

from support.cli import run
from support.docs import blocks
from support.programs import ROOT, check
from support.series import Series


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vendor") / "environment"
    check(sys.executable, "-m", "venv", folder)
    check(folder / "bin/pip", "install", "--quiet", ROOT)
    return folder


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
    text = (ROOT / "docs/plugins.md").read_text().partition("## Reference")[0]
    steps = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert {language for language, _ in steps} == {"sh", "python", "console"}
    folder = tmp_path / "gpucollect-acme"
    for language, code in steps:
        if language == "python":
            (folder / code.partition("\n")[0].removeprefix("# ")).write_text(code)
        elif language == "sh":
            shell(code, cwd=folder if folder.exists() else tmp_path)
        else:
            command, _, expected = code.removeprefix("$ ").partition("\n")
            assert shell(command, cwd=folder).split() == expected.split()


def test_the_amdgpu_example(shell, tmp_path):
    example = "examples/amdgpu-sysfs"
    shutil.copytree(ROOT / example, tmp_path / example)
    (script,) = blocks((ROOT / example / "README.md").read_text(), "sh")
    install, test, _ = script.splitlines()  # The last line would read this machine's own cards.
    assert "7 passed" in shell(f"{install}\n{test}")
    assert re.search(r"amdgpu +gpucollect-amdgpu-sysfs", shell("gpucollect plugins --demo"))
    assert Series(shell("gpucollect collect --demo")).value("source_up") == 1


def test_new_plugin_never_overwrites(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    result = run("new-plugin", "acme", "--directory", tmp_path, status=1)
    assert "README.md exists, so nothing was written" in result.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("README.md", "mine")]


def test_new_plugin_joins_other_files_and_takes_back_a_failed_write(tmp_path):
    (tmp_path / "tests").write_text("a file in the way")
    assert "cannot write" in run("new-plugin", "acme", "--directory", tmp_path, status=1).stderr
    assert not (tmp_path / "pyproject.toml").exists()
    (tmp_path / "tests").rename(tmp_path / "LICENSE")
    run("new-plugin", "gpucollect-acme", "--directory", tmp_path)
    assert 'acme = "gpucollect_acme"' in (tmp_path / "pyproject.toml").read_text()


@pytest.mark.parametrize(
    "name", ["../up", "a b", "9x", "", "x-", "é", "nvidia", "exporters", "web"]
)
def test_new_plugin_refuses_a_name_that_cannot_work(name, tmp_path):
    result = run("new-plugin", name, "--directory", tmp_path / "new", status=2)
    assert len(result.stderr.splitlines()) == 1
    assert not (tmp_path / "new").exists()
