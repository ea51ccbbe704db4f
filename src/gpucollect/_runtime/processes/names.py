"""The names of users and of containers. Either can take long to look up, so no scrape waits."""

import pwd
import re
import time
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from gpucollect._io.files import read_file
from gpucollect._io.threads import DaemonThreads
from gpucollect._model.records import SHORT_ID

# A directory server can hang, and so can a home folder on NFS.
_WAIT_SECONDS = 0.3
_KEPT_SECONDS = 60.0
_LARGEST_FILE = 16 << 20
_ENGINE_ID = re.compile(f"[0-9a-f]{{{SHORT_ID}}}")
_ENGINE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}")
_PODMAN_LISTS = ("containers.json", "volatile-containers.json")


class _Lookup(NamedTuple):
    started: float
    call: Future[str | None]
    earlier: str | None


class HostNames:
    """Call `rest` after each reading."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._threads = DaemonThreads("gpucollect-names", most=4)
        self._before: dict[Hashable, _Lookup] = {}
        self._now: dict[Hashable, _Lookup] = {}
        self._deadline: float | None = None

    def user(self, number: int) -> str:
        """The number stands where there is no name."""
        return self._get(number, partial(self._user, number)) or str(number)

    def container(self, short_id: str, user: int | None) -> str | None:
        if not _ENGINE_ID.fullmatch(short_id):  # LXC's container 101 is not Docker's 101f9c....
            return None
        return self._get(short_id, partial(self._container, short_id, user))

    def rest(self) -> None:
        """Forget what nobody has asked for, and let the threads end."""
        self._before, self._now, self._deadline = self._now, {}, None
        self._threads.close()

    def _get(self, key: Hashable, look_up: Callable[[], str | None]) -> str | None:
        now, known = time.monotonic(), self._now.get(key) or self._before.get(key)
        if known is None:
            self._deadline = self._deadline or now + _WAIT_SECONDS
            known = _Lookup(now, self._threads.submit(look_up), None)
            with suppress(TimeoutError):
                known.call.exception(max(self._deadline - now, 0))
        elif known.call.done() and now - known.started > _KEPT_SECONDS:
            known = _Lookup(now, self._threads.submit(look_up), _answer(known))
        self._now[key] = known
        return _answer(known)

    def _user(self, number: int) -> str | None:
        return self._account(number)[0]

    def _account(self, number: int) -> tuple[str | None, str | None]:
        """A user's name and home. In a container, only the host's own file can give them."""
        if self._root == Path("/"):
            with suppress(KeyError):
                return (entry := pwd.getpwuid(number)).pw_name, entry.pw_dir
            return None, None
        lines = _read(self._root / "etc/passwd").decode(errors="replace").splitlines()
        entries = (line.split(":") for line in lines)
        own = ((e[0], e[5]) for e in entries if len(e) > 5 and e[2] == str(number))
        return next(own, (None, None))

    def _container(self, short_id: str, user: int | None) -> str | None:
        moved = _decoded(self._root / "etc/docker/daemon.json", _DockerSettings)
        stores = ["/var/lib"]
        if user and (home := self._account(user)[1]):  # Its engine may be that user's own.
            stores.append(f"{home}/.local/share")
        dockers = [moved and moved.data_root, *(f"{store}/docker" for store in stores)]
        names = (
            *(n for path in filter(None, dockers) for n in self._in_docker(path, short_id)),
            *(n for store in stores for n in self._in_podman(store, short_id)),
        )
        # A user writes the files of their own engine, so only what an engine would allow counts.
        return next(filter(_ENGINE_NAME.fullmatch, names), None)

    def _in_docker(self, data_root: str, short_id: str) -> Iterator[str]:
        with suppress(OSError):
            folder = self._root / data_root.lstrip("/") / "containers"
            for file in folder.glob(f"{short_id}*/config.v2.json"):
                if container := _decoded(file, _DockerContainer):
                    yield container.name.removeprefix("/")

    def _in_podman(self, store: str, short_id: str) -> Iterator[str]:
        for name in _PODMAN_LISTS:
            file = self._root / store.lstrip("/") / "containers/storage/overlay-containers" / name
            for container in _decoded(file, list[_PodmanContainer]) or ():
                yield from container.names if container.id.startswith(short_id) else ()


class _DockerSettings(Struct, rename="kebab"):
    data_root: str = ""


class _DockerContainer(Struct, rename="pascal"):
    """The file also holds the container's environment, which is never decoded."""

    name: str = ""


class _PodmanContainer(Struct):
    id: str = ""
    names: tuple[str, ...] = ()


def _answer(lookup: _Lookup) -> str | None:
    call = lookup.call
    return (call.result() if call.done() and not call.exception() else None) or lookup.earlier


def _read(file: Path) -> bytes:
    with suppress(OSError, ValueError):
        return read_file(file, _LARGEST_FILE) if file.is_file() else b""
    return b""


def _decoded(file: Path, kind: Any) -> Any:
    with suppress(ValueError, RecursionError, msgspec.DecodeError):
        return msgspec.json.decode(_read(file), type=kind)
    return None
