"""What the TLS of the API client, the upstream readers and the server have in common."""

import ssl
import tempfile


def client_context(*, verify: bool) -> ssl.SSLContext:
    """It trusts no CA yet."""
    # Not create_default_context: from Python 3.13 it refuses CAs that Go programs accept.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if not verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def load_identity(context: ssl.SSLContext, certificate_and_key: bytes) -> None:
    # The ssl module loads keys only from files. This one is private, and gone at once.
    with tempfile.NamedTemporaryFile() as file:
        file.write(certificate_and_key)
        file.flush()
        context.load_cert_chain(file.name, password="")
