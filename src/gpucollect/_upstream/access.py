"""How to trust an upstream, and how to sign in to it."""

import base64
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gpucollect._io.files import decode, read_file


class Access(Struct, frozen=True, kw_only=True):
    """Files are read again when they change. A mistake is a `ValueError`."""

    ca_file: Annotated[str, Meta(description="Trust this CA, not the system's.")] = ""
    cert_file: Annotated[str, Meta(description="A client certificate, in PEM.")] = ""
    key_file: Annotated[str, Meta(description="Its key, unless that file has it.")] = ""
    insecure_skip_verify: Annotated[bool, Meta(description="Accept any certificate.")] = False
    bearer_token_file: Annotated[str, Meta(description="Sign in with this token.")] = ""
    username: Annotated[str, Meta(description="Sign in with basic authentication.")] = ""
    password_file: Annotated[str, Meta(description="That user's password.")] = ""

    def __post_init__(self) -> None:
        if self.bearer_token_file and self.username:
            raise ValueError("give bearer-token-file or username, not both")
        if self.password_file and not self.username:
            raise ValueError("password-file needs username")
        if self.key_file and not self.cert_file:
            raise ValueError("key-file needs cert-file")
        tls_files = self.ca_file, self.cert_file, self.key_file
        for name in (*tls_files, self.bearer_token_file, self.password_file):
            if name and not Path(name).exists():
                raise ValueError(f"no such file: {name}")


def authorization(access: Access, from_url: str | None) -> tuple[str | None, list[str]]:
    """The header's value, and the secrets in it."""
    if access.bearer_token_file:
        token = _secret(access.bearer_token_file).strip()
        if not (token and token.isascii() and token.isprintable()):  # An error would quote it.
            raise ValueError(f"{access.bearer_token_file} does not hold a token")
        return f"Bearer {token}", [token]
    password = _secret(access.password_file) if access.password_file else ""
    pair = f"{access.username}:{password}" if access.username else from_url
    if not pair:
        return None, []
    encoded = base64.b64encode(pair.encode()).decode()
    return f"Basic {encoded}", [encoded, pair.partition(":")[2]]


def _secret(name: str) -> str:
    return decode(read_file(Path(name))).rstrip("\r\n")
