"""Write the folder that compares gpucollect with nvidia-smi on a machine that may be offline."""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
_PROGRAM = ROOT / "tools/on_card"
# Up to the C library of RHEL 8 and Debian 10.
_PLATFORMS = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29)))


def _pip(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "pip", "--quiet", *arguments]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        last_line = result.stderr.strip().rpartition("\n")[2]
        sys.exit(f"hardware-check: pip {arguments[0]} failed: {last_line}")


def _commit() -> str:
    if not shutil.which("git"):
        return "unknown"
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    described = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return described.stdout.strip() or "unknown"


def download(requirement: str, python: str, machine: str, wheels: Path) -> None:
    """pip reads a marker such as `python_version < "3.13"` for the Python that runs it."""
    platforms = [f"--platform={platform}_{machine}" for platform in _PLATFORMS]
    target = (f"--python-version={python}", *platforms, "--only-binary=:all:")
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    markers |= {"platform_machine": machine, "sys_platform": "linux", "platform_system": "Linux"}
    asked: set[str] = set()
    wanted = {requirement}
    while not wanted <= asked:
        asked |= wanted
        shutil.rmtree(wheels, ignore_errors=True)  # Or it could keep two versions of a package.
        _pip("download", *target, "--dest", wheels, *asked)
        wanted = {
            f"{one.name}{one.specifier}"
            for one in _requirements(wheels)
            if one.marker and one.marker.evaluate(markers) and not one.marker.evaluate()
        }


def _requirements(wheels: Path) -> Iterator[Requirement]:
    for wheel in wheels.iterdir():
        (info,) = (one for one in zipfile.Path(wheel).iterdir() if one.name.endswith(".dist-info"))
        yield from map(Requirement, PathDistribution(info).requires or ())


def _fill(folder: Path, pythons: list[str], machine: str) -> None:
    shutil.copytree(_PROGRAM, folder / "on_card", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "on_card/launch.py").rename(folder / "__main__.py")
    (folder / "on_card/README.txt").rename(folder / "README.txt")
    (folder / "on_card/commit").write_text(_commit())
    shutil.copy(ROOT / "LICENSE", folder)
    _pip("wheel", "--no-deps", "--wheel-dir", folder.parent, ROOT)
    (ours,) = folder.parent.glob("*.whl")
    for python in pythons:
        download(str(ours), python, machine, folder / f"wheels/{python}-{machine}")


def _python(text: str) -> str:
    if not (match := re.fullmatch(r"3\.(\d+)", text)) or int(match[1]) < 11:
        raise argparse.ArgumentTypeError(f"{text!r} must look like 3.12, and be 3.11 or later")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", type=_python, nargs="+", required=True)
    parser.add_argument("--machine", choices=("x86_64", "aarch64"), default="x86_64")
    options = parser.parse_args()
    folder = options.folder
    if folder.exists() and not (folder / "on_card/commit").exists():
        sys.exit(f"hardware-check: {folder} exists, and is not an earlier check's folder")
    with tempfile.TemporaryDirectory() as temporary:
        draft = Path(temporary, "draft")
        _fill(draft, options.python, options.machine)
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(draft, folder)
    print(f"Copy {folder} to a machine with an NVIDIA card, and run: python3 {folder.name}")


if __name__ == "__main__":
    main()
