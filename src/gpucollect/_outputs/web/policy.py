"""Who may connect and read, by the web configuration as it is on disk now."""

import base64
import hashlib
import hmac
import secrets
import ssl
import threading
from collections import deque
from pathlib import Path
from typing import Any

import bcrypt

from gpucollect._io.files import stamp
from gpucollect._io.log import log
from gpucollect._outputs.web.config import WebConfig, load_web_config
from gpucollect._outputs.web.tls import files_of, server_context
from gpucollect._text import describe

_BCRYPT_BYTES = 72
_REMEMBERED_REFUSALS = 100


class Policy:
    """One version of the configuration."""

    def __init__(self, config: WebConfig, folder: Path) -> None:
        tls = config.tls_server_config
        self.context: ssl.SSLContext | None = server_context(tls, folder) if tls else None
        self.headers = config.http_server_config.headers
        self._users = config.basic_auth_users
        self._names = set(tls.client_allowed_sans if tls else ())
        self._hashing = threading.Lock()
        self._salt = secrets.token_bytes(16)
        self._accepted: dict[str, bytes] = {}
        self._refused: deque[tuple[str, bytes]] = deque(maxlen=_REMEMBERED_REFUSALS)

    @property
    def protections(self) -> set[str]:
        verifies = self.context and self.context.verify_mode == ssl.CERT_REQUIRED
        present = {"TLS": self.context, "client certificates": verifies, "passwords": self._users}
        present["client_allowed_sans"] = bool(self._names)
        return {name for name, is_on in present.items() if is_on}

    def admits_certificate(self, certificate: dict[str, Any] | None) -> bool:
        names = {name for _, name in (certificate or {}).get("subjectAltName", ())}
        return not self._names or bool(self._names & names)

    def admits(self, authorization: str) -> bool:
        if not self._users:
            return True
        scheme, _, encoded = authorization.strip().partition(" ")
        try:
            name, _, password = base64.b64decode(encoded).partition(b":")
        except ValueError:
            return False
        return scheme.lower() == "basic" and self._is_right(name.decode(errors="replace"), password)

    def _is_right(self, user: str, password: bytes) -> bool:
        """bcrypt is slow on purpose, so its verdicts are remembered, and new guesses queue up."""
        digest = hmac.digest(self._salt, password, hashlib.sha256)

        def is_remembered() -> bool:
            return hmac.compare_digest(self._accepted.get(user, b""), digest)

        if is_remembered():
            return True
        with self._hashing:
            if is_remembered() or (user, digest) in self._refused:
                return is_remembered()
            # An unknown user takes as long as a known one.
            hashed = self._users.get(user) or next(iter(self._users.values()))
            try:
                matches = bcrypt.checkpw(password[:_BCRYPT_BYTES], hashed.encode())
            except ValueError:
                return False
            if matches and user in self._users:
                self._accepted[user] = digest
            else:  # A scraper with an old password must not keep the others waiting.
                self._refused.append((user, digest))
            return is_remembered()


class PolicyFile:
    """The policy on disk. A bad file is a `ValueError` at first; later, the last good one stays."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self._files = [path]
        self._stamps: list[object] = []
        self._policy = self._load()

    def policy(self) -> Policy:
        with self._lock:
            if list(map(stamp, self._files)) != self._stamps:
                self._reload()
            return self._policy

    def _reload(self) -> None:
        try:
            policy = self._load()
            # A file that is being rewritten is empty for a moment.
            if lost := self._policy.protections - policy.protections:
                raise ValueError(f"{self._path}: turning off {min(lost)} needs a restart")
        except ValueError as error:
            log.warning("%s; the earlier web configuration stays", error)
        else:
            self._policy = policy

    def _load(self) -> Policy:
        # Stamped before they are read, so that a change meanwhile is noticed next time.
        self._stamps = list(map(stamp, self._files))
        try:
            config = load_web_config(self._path)
            tls, folder = config.tls_server_config, self._path.parent
            self._files = [self._path, *(files_of(tls, folder) if tls else ())]
            self._stamps[1:] = map(stamp, self._files[1:])
            return Policy(config, folder)
        except (OSError, ValueError) as error:
            cause = describe(error).removeprefix(f"{self._path}: ")
            raise ValueError(f"{self._path}: {cause}") from None
