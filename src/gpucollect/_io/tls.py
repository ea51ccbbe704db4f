"""The TLS that the HTTP client and the web server have in common."""

import ssl
import tempfile
from collections.abc import Sequence
from pathlib import Path


def load_identity(context: ssl.SSLContext, pem: bytes, files: Sequence[str | Path] = ()) -> None:
    """Load a certificate and its key: from their `files` if they have any, else from `pem`."""
    if files:  # A read-only container has nowhere to write.
        context.load_cert_chain(files[0], files[-1], password="")
        return
    # The ssl module loads keys only from files. This one is private, and gone at once.
    with tempfile.NamedTemporaryFile() as file:
        file.write(pem)
        file.flush()
        context.load_cert_chain(file.name, password="")
