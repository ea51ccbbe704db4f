"""The folder's __main__.py: find the right Python, unpack its wheels, and start the check.

Any Python from 3.6 can run this file. Unpacking needs neither pip nor venv, which many hosts lack.
"""

import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

# These would change what gpucollect imports or reads.
_UNWANTED = ("GPUCOLLECT_", "KUBE", "NODE_NAME", "PYTHONPATH")
_INCOMPLETE = 2


def _run(python: str, wheels: Path, here: Path) -> int:
    with tempfile.TemporaryDirectory(prefix="gpucollect-check-") as packages:
        if os.statvfs(packages).f_flag & os.ST_NOEXEC:
            raise OSError("the temporary folder is mounted noexec; set TMPDIR to another")
        for wheel in wheels.glob("*.whl"):
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(packages)
        shutil.copytree(here / "on_card", Path(packages, "on_card"), copy_function=shutil.copyfile)
        variables = {k: v for k, v in os.environ.items() if not k.startswith(_UNWANTED)}
        variables["PYTHONPATH"] = packages
        # The two flags keep out the machine's own packages and the current folder.
        command = [python, "-S", "-P", "-m", "on_card.check", *sys.argv[1:]]
        check = subprocess.Popen(command, env=variables)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: check.terminate())
        return check.wait()


def main() -> int:
    here = Path(__file__).resolve().parent
    own, machine = "{}.{}".format(*sys.version_info), platform.machine()
    offered = sorted(path.name for path in here.glob("wheels/*"))
    try:
        for name in sorted(offered, key=lambda name: not name.startswith(own + "-")):
            version, _, built_for = name.partition("-")
            python = sys.executable if version == own else shutil.which("python" + version)
            if python and built_for == machine:
                return _run(python, here / "wheels" / name, here)
        cause = (
            f"this is Python {own} on {machine}, and the wheels are for {', '.join(offered)}; "
            "make the folder again with FOR_PYTHON (3.11 or later) and FOR_MACHINE"
        )
    except (OSError, zipfile.BadZipFile) as error:
        cause = f"cannot unpack the wheels: {error}"
    print("hardware-check:", cause, file=sys.stderr)
    return _INCOMPLETE


if __name__ == "__main__":
    sys.exit(main())
