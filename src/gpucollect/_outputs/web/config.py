"""The file behind `--web.config.file`, in the format of Prometheus' exporter-toolkit."""

import re
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gpucollect._io.documents import load_documents
from gpucollect._io.files import read_file
from gpucollect._text import unknown_name

Version = Literal["TLS10", "TLS11", "TLS12", "TLS13"]

_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|[12]\d|3[01])\$[./A-Za-z0-9]{53}")
_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)
_VERIFYING = ("RequireAndVerifyClientCert", "VerifyClientCertIfGiven")


class Tls(Struct, frozen=True, kw_only=True):
    cert: str = ""
    key: str = ""
    client_ca: str = ""
    cert_file: str = ""
    key_file: str = ""
    client_ca_file: str = ""
    client_auth_type: str = "NoClientCert"
    client_allowed_sans: list[str] = []
    min_version: Version = "TLS12"
    max_version: Version = "TLS13"
    cipher_suites: list[str] = []
    prefer_server_cipher_suites: bool = True
    curve_preferences: list[Literal["CurveP256", "CurveP384", "CurveP521", "X25519"]] = []

    def __post_init__(self) -> None:
        if not ((self.cert or self.cert_file) and (self.key or self.key_file)):
            raise ValueError("TLS needs cert_file and key_file")
        # Python cannot demand a certificate without verifying it, and that would protect nothing.
        if self.client_auth_type not in ("", "NoClientCert", "RequestClientCert", *_VERIFYING):
            raise ValueError(f"client_auth_type must be NoClientCert, {' or '.join(_VERIFYING)}")
        has_ca = self.client_ca or self.client_ca_file
        # With the system's authorities, anybody could buy a certificate that lets them in.
        lacks_ca = self.client_auth_type == _VERIFYING[0] and not (
            has_ca or self.client_allowed_sans
        )
        if lacks_ca or (has_ca and self.client_auth_type in ("", "NoClientCert")):
            raise ValueError(f"client_ca_file goes with client_auth_type: {_VERIFYING[0]}")
        if self.client_allowed_sans and self.client_auth_type not in _VERIFYING:
            raise ValueError(f"client_allowed_sans needs client_auth_type: {_VERIFYING[0]}")
        if self.min_version > self.max_version:
            raise ValueError("min_version is above max_version")


class Http(Struct, frozen=True, kw_only=True):
    http2: bool = True
    """Accepted, though only HTTP/1.1 is spoken."""
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        for name, value in self.headers.items():
            if name not in _HEADERS:
                raise ValueError(unknown_name("header", name, _HEADERS))
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the value of {name} must be one line of ASCII")


class WebConfig(Struct, frozen=True, kw_only=True):
    tls_server_config: Tls | None = None
    http_server_config: Http = Http()
    basic_auth_users: dict[str, str] = {}

    def __post_init__(self) -> None:
        for user, hashed in self.basic_auth_users.items():
            if not _BCRYPT.fullmatch(hashed):
                raise ValueError(f"the password of {user!r} is not a bcrypt hash")


def load_web_config(path: Path) -> WebConfig:
    """A mistake is a `ValueError`. Nothing is ignored, since that could leave the port open."""
    documents = load_documents(read_file(path), strict=True)
    if len(documents) > 1:
        raise ValueError("it must be one YAML document")
    document = _known(documents[0] if documents else {}, WebConfig)
    for key, kind in (("tls_server_config", Tls), ("http_server_config", Http)):
        if key in document:
            document[key] = _known(document[key], kind)
    if isinstance(headers := document.get("http_server_config", {}).get("headers"), dict):
        # Go reads any scalar into a string, such as the 0 of X-XSS-Protection.
        headers |= {name: str(value) for name, value in headers.items() if type(value) is int}
    return msgspec.convert(
        {key: value for key, value in document.items() if value != {}}, WebConfig
    )


def _known(table: object, kind: type[Struct]) -> dict[str, Any]:
    if not isinstance(table, dict | None):
        raise ValueError(f"expected keys such as {kind.__struct_fields__[0]}")
    for key in table or {}:
        if key not in kind.__struct_fields__:
            raise ValueError(unknown_name("key", str(key), kind.__struct_fields__))
    return {key: value for key, value in (table or {}).items() if value is not None}
