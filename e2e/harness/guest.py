"""A qemu guest with no network device, driven through qemu's guest agent."""

import json
import os
import secrets
import shlex
import signal
import socket
import subprocess
import time
from base64 import b64decode, b64encode
from contextlib import chdir

from support.programs import ROOT
from support.series import Series

CACHE = ROOT / ".e2e"
RUNNING = CACHE / "running"
KERNEL_FLAGS = "root=/dev/vda rw console=ttyS0 mitigations=off panic=-1"
KERNEL_FLAGS += " systemd.default_device_timeout_sec=600"
CGROUP_FLAGS = {
    "v1": "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1",
    "v2": "",
}
# A guest's core spins while it waits for another that the host has put aside, so leave one spare.
CORES = 2 if len(os.sched_getaffinity(0)) > 2 else 1
ENVIRONMENT = ["HOME=/root", "KUBECONFIG=/etc/k8s/kubeconfig"]
ENVIRONMENT += ["PATH=/usr/local/bin:/usr/sbin:/usr/bin"]


def inside(path):
    """The guest has the repository, read-only, at /repo."""
    return f"/repo/{path.relative_to(ROOT)}"


def until(check, seconds=420):
    """Repeat `check` until its assertions hold, and return what it gave.

    A try takes the guest's only core from what it waits for, so as long a pause follows each.
    """
    deadline = time.monotonic() + seconds
    while True:
        started = time.monotonic()
        try:
            return check()
        except AssertionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(min(max(time.monotonic() - started, 2), 20))


def _connect():
    connection = socket.socket(socket.AF_UNIX)
    # A socket's path can have only about 100 characters.
    with chdir(RUNNING):
        if connection.connect_ex("agent.sock"):
            connection.close()
            return None
    return connection


def is_running():
    connection = RUNNING.exists() and _connect()
    if connection:
        connection.close()
    return bool(connection)


def stop():
    """End the guest that this checkout started, if there is one."""
    if is_running():
        os.kill(int((RUNNING / "pid").read_text()), signal.SIGTERM)
    while is_running():
        time.sleep(0.2)


def _ask(command, **arguments):
    request = {"execute": command, "arguments": arguments, "id": secrets.token_hex()}
    connection = _connect()
    if not connection:
        raise ConnectionError(f"the guest has stopped: see {RUNNING / 'console'}")
    with connection, connection.makefile() as replies:
        # The first question waits for the whole boot.
        connection.settimeout(900)
        connection.sendall(json.dumps(request).encode() + b"\n")
        # A client that was interrupted leaves its reply behind.
        reply = json.loads(next(line for line in replies if request["id"] in line))
    assert "error" not in reply, reply["error"]
    return reply["return"]


class Guest:
    """A checkout has one at a time."""

    def __init__(self, folder, cgroup="v2"):
        self.folder, self.cgroup = folder, cgroup
        self._name = f"{folder.name} {cgroup}"

    def is_up(self):
        return is_running() and (RUNNING / "name").read_text() == self._name

    def boot(self, *, keep_changes=False):
        stop()
        RUNNING.mkdir(exist_ok=True)
        (RUNNING / "name").write_text(self._name)
        snapshot = "off" if keep_changes else "on"
        # Emulation needs nothing of the host, and KVM can hang inside another virtual machine.
        command = f"""qemu-system-x86_64 -nic none -smp {CORES} -m 4096 -no-reboot
            -daemonize -pidfile pid -accel tcg,thread=multi,tb-size=1024
            -cpu qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+aes,+pclmulqdq
            -display none -vga none -serial file:console -device virtio-rng-pci
            -kernel ../{self.folder.name}/vmlinuz -initrd ../{self.folder.name}/initrd
            -append '{KERNEL_FLAGS} {CGROUP_FLAGS[self.cgroup]}'
            -drive file=../{self.folder.name}/disk.qcow2,if=virtio,cache=unsafe,snapshot={snapshot}
            -chardev socket,id=agent,path=agent.sock,server=on,wait=off -device virtio-serial
            -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0"""
        folder = str(ROOT).replace(",", ",,")
        share = f"local,path={folder},mount_tag=repo,security_model=none,readonly=on"
        subprocess.run([*shlex.split(command), "-virtfs", share], cwd=RUNNING, check=True)
        self.run("systemctl is-system-running --wait")

    def close(self):
        stop()

    def run(self, script, stdin="", seconds=600):
        """Run bash as root, and return its standard output. A failure fails the test."""
        words = [str(seconds), "bash", "-euo", "pipefail", "-c", script]
        streams = {"input-data": b64encode(stdin.encode()).decode(), "capture-output": True}
        started = _ask("guest-exec", path="timeout", arg=words, env=ENVIRONMENT, **streams)
        pause = 0.2
        while not (result := _ask("guest-exec-status", **started))["exited"]:
            time.sleep(pause)
            # The guest logs each question, and that is dear under emulation.
            pause = min(pause * 1.3, 3)
        output, errors = (b64decode(result.get(f"{n}-data", "")).decode() for n in ("out", "err"))
        assert result.get("exitcode") == 0, f"{script}\n{output}{errors}"
        return output

    def write(self, path, text):
        """Whoever reads the file sees the old text or the new."""
        self.run(f"cat > {path}.new; mv {path}.new {path}", text)

    def scrape(self, address="127.0.0.1:19400"):
        return Series(self.run(f"curl --silent --show-error --fail -m 60 http://{address}/metrics"))


if __name__ == "__main__":
    stop()
