"""The token or client certificate to present now. Both can rotate while we run."""

import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpucollect._io.files import decode
from gpucollect._kube.api.kubeconfig import Access, Exec, inline_or_file

_EXEC_TIMEOUT_SECONDS = 60
_LAST_WORDS_BYTES = 4 << 10
_RENEW_EARLY = timedelta(seconds=10)


class Identity(NamedTuple):
    token: str
    certificate: bytes
    """The certificate and its key, in PEM."""


class _Issued(Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None


class _ExecCredential(Struct):
    status: _Issued


class Credentials:
    def __init__(self, access: Access) -> None:
        self._cluster, self._user = access.cluster, access.user
        self._lock = threading.Lock()
        self._issued: _Issued | None = None

    def current(self) -> Identity:
        """Files are read on every call, since the kubelet replaces a pod's token each hour."""
        user = self._user
        token = decode(Path(user.token_file).read_bytes()) if user.token_file else user.token
        certificate = inline_or_file(user.client_certificate_data, user.client_certificate)
        key = inline_or_file(user.client_key_data, user.client_key)
        if user.exec and not (token or certificate):
            issued = self._from_plugin(user.exec)
            token = issued.token
            certificate = issued.client_certificate_data.encode()
            key = issued.client_key_data.encode()
        token = token.strip()
        if not (token.isascii() and token.isprintable()):  # An HTTP error would quote it.
            raise ValueError("the token holds characters that no token has")
        return Identity(token, certificate and certificate + b"\n" + key)

    def forget(self) -> None:
        """The server refused us, so ask the exec plugin again next time."""
        self._issued = None

    def _from_plugin(self, plugin: Exec) -> _Issued:
        with self._lock:
            issued, soon = self._issued, datetime.now(UTC) + _RENEW_EARLY
            expires = issued and issued.expiration_timestamp
            if issued is None or (expires and expires.astimezone() < soon):
                issued = self._issued = self._run(plugin)
            return issued

    def _run(self, plugin: Exec) -> _Issued:
        name = f"exec plugin {plugin.command}"
        is_interactive = plugin.interactive_mode != "Never" and _has_a_person()
        if plugin.interactive_mode == "Always" and not is_interactive:
            raise RuntimeError(f"{name} needs a terminal, and standard input is none")
        variables = {variable.name: variable.value for variable in plugin.env}
        variables["KUBERNETES_EXEC_INFO"] = self._request(plugin, is_interactive)
        try:
            with _shown_and_kept() as (stderr, last_words):
                result = subprocess.run(
                    [plugin.command, *plugin.args],
                    env=os.environ | variables,
                    stdin=None if is_interactive else subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=None if is_interactive else stderr,
                    timeout=None if is_interactive else _EXEC_TIMEOUT_SECONDS,
                )
        except FileNotFoundError:
            raise RuntimeError(f"{name} is not installed. {plugin.install_hint}") from None
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"{name} took over {_EXEC_TIMEOUT_SECONDS} s") from None
        if result.returncode:
            last_line = last_words.decode(errors="replace").strip().rpartition("\n")[2]
            raise RuntimeError(f"{name} exited with {result.returncode}: {last_line}".rstrip(": "))
        try:
            return msgspec.json.decode(result.stdout, type=_ExecCredential).status
        except (ValueError, msgspec.DecodeError):
            raise RuntimeError(f"{name} did not print an ExecCredential") from None

    def _request(self, plugin: Exec, is_interactive: bool) -> str:
        spec: dict[str, object] = {"interactive": is_interactive}
        if plugin.provide_cluster_info:
            inline = replace(self._cluster, certificate_authority_data=self._cluster.authority())
            spec["cluster"] = replace(inline, certificate_authority="")
        request = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
        return msgspec.json.encode(request).decode()


def _has_a_person() -> bool:
    """A job in the background of a shell would be stopped if it read its terminal."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def _shown_and_kept() -> Iterator[tuple[int, bytearray]]:
    """A pipe whose text goes to standard error as it comes, and the end of that text.

    A plugin may print where to sign in, and then wait.
    """
    (outlet, inlet), kept = os.pipe(), bytearray()

    def copy() -> None:
        with os.fdopen(outlet, "rb", buffering=0) as pipe:
            while chunk := pipe.read(_LAST_WORDS_BYTES):
                kept[:] = (kept + chunk)[-_LAST_WORDS_BYTES:]
                with suppress(OSError):
                    os.write(2, chunk)

    thread = threading.Thread(target=copy, name="gpucollect-exec", daemon=True)
    thread.start()
    try:
        yield inlet, kept
    finally:
        os.close(inlet)
        thread.join(1)
