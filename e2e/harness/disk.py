"""Build the guest's disk in steps. A step is done again only when its inputs change."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import time
import tomllib
from contextlib import closing
from functools import cache
from pathlib import Path

from harness.guest import CACHE, Guest, inside
from support import nvml
from support.programs import ROOT

BUILD = ROOT / "e2e/build"
PATH = os.pathsep.join([os.environ["PATH"], str(ROOT / ".tools/bin")])
KUBERNETES = ["etcd", "helm", "kubectl", "kubelet", "kube-proxy", "kube-scheduler"]
KUBERNETES += ["kube-apiserver", "kube-controller-manager"]
FROM_APT = {
    "qemu-system-x86_64": "qemu-system-x86",
    "qemu-img": "qemu-utils",
    "mmdebstrap": "mmdebstrap",
    "mke2fs": "e2fsprogs",
    "cc": "gcc",
    "git": "git",
}
SOURCE = ["Dockerfile", ".dockerignore", "pyproject.toml", "README.md", "LICENSE", "src", "plugins"]
PYTHONS = {"image": "3.11", "guest": "3.13"}


def what_is_missing():
    if (platform.system(), platform.machine()) != ("Linux", "x86_64") or os.geteuid():
        return "root on Debian for x86-64"
    if packages := [name for program, name in FROM_APT.items() if not shutil.which(program)]:
        return f"more programs: apt-get install --no-install-recommends {' '.join(packages)}"
    if not shutil.which("micromamba"):
        return "micromamba, to fetch the image's Python from conda-forge"
    if programs := [name for name in KUBERNETES if not shutil.which(name, path=PATH)]:
        return f"{', '.join(programs)}: .ci/run installs them into .tools"
    return None


def step(name, make, *inputs):
    """The folder that `make` filled. An input is a file, which counts by its content, or text."""
    key = hashlib.sha256()
    for one in inputs:
        key.update(one.read_bytes() if isinstance(one, Path) else one.encode())
    folder = CACHE / f"{name}-{key.hexdigest()[:12]}"
    if not (folder / "done").exists():
        for old in CACHE.glob(f"{name}-*"):
            shutil.rmtree(old)
        folder.mkdir(parents=True)
        print(f"Building the guest's {name}", end="", flush=True)
        started = time.monotonic()
        make(folder)
        (folder / "done").touch()
        print(f": {time.monotonic() - started:.0f} s")
    return folder


def run(folder, *command):
    with (folder / "log").open("a") as log:
        if subprocess.run(command, cwd=folder, stdout=log, stderr=log).returncode:
            sys.exit(f"\n{Path(command[0]).name} failed: see {log.name}")


def scripted(name, *files):
    script = BUILD / f"{name}.sh"
    return step(name, lambda folder: run(folder, script, *files), script, *files)


def wheels():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = config["build-system"]["requires"] + config["project"]["dependencies"]
    for extra in ("kubelet", "otlp"):
        wanted += config["project"]["optional-dependencies"][extra]

    def download(folder):
        for version in PYTHONS.values():
            flags = ("--only-binary=:all:", f"--python-version={version}")
            run(folder, sys.executable, "-m", "pip", "download", *flags, *wanted)

    return step("wheels", download, *wanted, *PYTHONS.values())


def driver():
    """The scenario's path is built in, so that no unit or container needs a variable."""
    extra = BUILD / "scenario_path.c"
    files = sorted(Path(nvml.__file__).parent.glob("*.[ch]"))
    return step("driver", lambda folder: nvml.build(folder, extra), extra, *files)


def source_files():
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *SOURCE]
    listing = subprocess.check_output([*command, ":!plugins/*/tests/*"], cwd=ROOT, text=True)
    return [name for name in sorted(listing.split("\0")) if (ROOT / name).is_file()]


@cache
def product():
    """A folder with a kernel, an initrd, and a disk that has the working tree installed."""
    if missing := what_is_missing():
        sys.exit(f"make e2e needs {missing}")
    programs = [Path(shutil.which(name, path=PATH)) for name in KUBERNETES]
    base = scripted("disk", scripted("root") / "root.tar", *programs)
    images, packages, names = scripted("images"), wheels(), source_files()
    script = ROOT / "e2e/guest/install.sh"

    def install(folder):
        run(folder, "tar", "-cf", "source.tar", "-C", ROOT, *names)
        backing = f"../{base.name}/disk.img"
        run(folder, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", backing, "disk.qcow2")
        for name in ("vmlinuz", "initrd"):
            shutil.copy(base / name, folder)
        with closing(Guest(folder)) as guest:
            guest.boot(keep_changes=True)
            words = map(inside, (script, images, packages, folder / "source.tar"))
            (folder / "log").write_text(guest.run(" ".join(words), seconds=3600))
            guest.run("sync")

    steps = (base.name, images.name, packages.name)
    # The build needs a README, but a change of prose is not worth minutes of rebuilding.
    code = [ROOT / name for name in names if not name.endswith(".md")]
    return step("product", install, script, *steps, *names, *code)


if __name__ == "__main__":
    product()
