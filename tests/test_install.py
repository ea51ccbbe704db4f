"""The project, installed as its users install it, works away from the checkout."""

import os
import re
import shutil
import signal
import sys
import zipfile

import pytest

from support.cli import http_get
from support.programs import PIP_HOME, ROOT, check, eventually, require, spawn
from support.series import Series

BUILT_IN = {"agents", "ascend", "demo", "hami-core", "kubelet", "kubernetes", "nvidia"} | {
    "amd",
    "cambricon",
    "dcgm",
    "hygon",
    "intel",
    "metax",
}


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree, so that changes not yet committed are tested too."""
    git, folder = require("git"), tmp_path / "clone"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    check(git, "init", "--quiet", cwd=folder)
    check(git, "add", ".", cwd=folder)
    check(git, *author, "commit", "--quiet", "--no-gpg-sign", "--message=test", cwd=folder)
    return folder


def assert_works_once_installed(requirement, clone):
    environment = clone.with_name("environment")
    check(sys.executable, "-m", "venv", environment)
    check(environment / "bin/pip", "install", "--quiet", requirement)
    shutil.rmtree(clone)
    program = environment / "bin/gpucollect"
    listed = check(program, "plugins", cwd=environment)
    assert set(re.findall(r"source ([\w-]+) ", listed)) == BUILT_IN
    assert "'gpucollect[kubelet]'" in check(program, "plugins", "--kubelet.socket=none.sock")
    series = Series(check(program, "collect", "--demo", cwd=environment))
    assert series.use("classify-0")[0] == 10485760000


def test_a_wheel(clone, tmp_path):
    check(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, clone)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {
        "gpucollect/py.typed",
        "gpucollect_ascend/py.typed",
        "gpucollect/snapshot.schema.json",
    } <= set(names)
    assert any(name.endswith("/LICENSE") for name in names)
    assert not any("tests/" in name for name in names)
    assert_works_once_installed(wheel, clone)


def test_pip_install_from_git(clone):
    assert_works_once_installed(f"git+file://{clone}", clone)


def test_make_demo(clone, tmp_path):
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
