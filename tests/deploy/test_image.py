"""The Dockerfile's steps, in a clean folder, since CI has no container engine."""

import json
import re
import shlex
import shutil
import sys
import tomllib

import pytest
import yaml

from support.programs import ROOT, check, require
from support.series import Series

STEPS = [
    line.split(" ", 1)
    for line in (ROOT / "Dockerfile").read_text().splitlines()
    if line[:1].isupper()
]


def step(word):
    return next(rest for name, rest in STEPS if name == word)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """A bare Python, into which the last stage copies what the first has built."""
    root = tmp_path_factory.mktemp("image")
    (root / "src").mkdir()
    check(sys.executable, "-m", "venv", root / "local")
    for *sources, target in (
        rest.split() for name, rest in STEPS if name == "COPY" and "--from" not in rest
    ):
        for source in sources:
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, root / "src" / target)
    _, *arguments = shlex.split(step("RUN").replace("/install", str(root / "install")))
    check(root / "local/bin/python", *arguments, cwd=root / "src")
    shutil.copytree(root / "install", root / "local", dirs_exist_ok=True)
    shutil.rmtree(root / "src")
    return root / "local"


def test_what_is_copied_runs_and_has_the_extras(image):
    (program,) = json.loads(step("ENTRYPOINT"))
    assert Series(check(image / "bin" / program, "collect", "--demo")).use("classify-0")[0] > 0
    listing = check(image / "bin" / program, "plugins", "--kubelet.socket=none.sock")
    assert "pip install" not in listing
    check(image / "bin/python", "-c", "import gpucollect_otlp._output")


def test_the_charts_init_container_adds_a_plugin(image, tmp_path, monkeypatch):
    # Python ignores the user's packages in a virtual environment, unless it sees the system's.
    settings = image / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("packages = false", "packages = true"))
    package = shutil.copytree(ROOT / "examples/intel-npu", tmp_path / "package")
    flags = ("--show-only=templates/agents.yaml", f"--set=plugins.packages={{{package}}}")
    text = check(require("helm"), "template", ROOT / "deploy/helm", *flags)
    (init,) = yaml.safe_load(text)["spec"]["template"]["spec"]["initContainers"]
    for variable in init["env"]:
        monkeypatch.setenv(variable["name"], variable["value"].replace("/plugins", str(tmp_path)))
    check(image / "bin/python", *init["command"][1:], *init["args"])
    assert "source intel-npu" in check(image / "bin/gpucollect", "plugins", "--demo")
    assert not list(tmp_path.glob("lib/*/site-packages/gpucollect"))


def test_every_dependency_has_a_wheel_for_arm64():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    wanted = (*project["dependencies"], *extras["kubelet"], *extras["otlp"])
    python = re.search(r"python:([\d.]+)", step("FROM"))[1]
    platforms = (f"--platform=manylinux{glibc}_aarch64" for glibc in ("2014", "_2_28"))
    flags = ("--dry-run", "--only-binary=:all:", "--target=unused", f"--python-version={python}")
    report = check(sys.executable, "-m", "pip", "install", *flags, *platforms, *wanted)
    assert re.search(r"grpcio-\S+aarch64", report)
