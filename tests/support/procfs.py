"""A made-up /proc, and the names that tie its processes to `support.cluster`'s pods."""

import hashlib
import uuid


def uid(pod):
    return str(uuid.uuid5(uuid.NAMESPACE_DNS, pod))


def container_id(pod, container="main"):
    return hashlib.sha256(f"{pod}/{container}".encode()).hexdigest()


def in_pod(pod, container="main"):
    folder = f"kubepods-burstable-pod{uid(pod).replace('-', '_')}.slice"
    scope = f"cri-containerd-{container_id(pod, container)}.scope"
    return f"0::/kubepods.slice/kubepods-burstable.slice/{folder}/{scope}"


ON_HOST = "0::/user.slice/user-1000.slice/session-3.scope"


class Procfs:
    """`host`: we are in the host's PID namespace. `mounted`: the tree is the host's regardless."""

    def __init__(self, root, *, host=True, mounted=False):
        self.root = root
        (root / "self/ns").mkdir(parents=True)
        (root / "self/ns/pid").symlink_to(f"pid:[{4026531836 if host else 4026532501}]")
        (root / "uptime").write_text("5000.00 9000.00\n")
        if host or mounted:
            self.add(2, "0::/", name="kthreadd")

    def add(self, pid, cgroup, *, name="a) b (c", started=100, files=(), user=0, command=()):
        folder = self.root / str(pid)
        (folder / "fd").mkdir(parents=True)
        (folder / "cgroup").write_text(cgroup + "\n")
        (folder / "comm").write_text(name + "\n")
        (folder / "stat").write_text(f"{pid} ({name}) S {'1 ' * 18}{started * 100} 7 7\n")
        (folder / "status").write_text(f"Name:\t{name}\nUid:\t{user}\t0\t0\t0\nGid:\t7\t7\t7\t7\n")
        (folder / "cmdline").write_text("".join(f"{word}\0" for word in command))
        for number, target in enumerate(files):
            (folder / f"fd/{number}").symlink_to(target)
