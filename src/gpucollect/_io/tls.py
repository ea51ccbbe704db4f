"""The TLS that the HTTP client and the web server have in common."""

import ssl
import tempfile
from pathlib import Path


def load_identity(context: ssl.SSLContext, identity: bytes | tuple[str | Path, ...]) -> None:
    """Load a certificate and its key, from PEM or from their files."""
    if isinstance(identity, tuple):  # A read-only container has nowhere to write.
        context.load_cert_chain(identity[0], identity[-1], password="")
        return
    # The ssl module loads keys only from files. This one is private, and gone at once.
    with tempfile.NamedTemporaryFile() as file:
        file.write(identity)
        file.flush()
        context.load_cert_chain(file.name, password="")
