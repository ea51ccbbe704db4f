"""From exporter-toolkit's TLS settings to Python's."""

import re
import ssl
from pathlib import Path

from gpucollect._io.files import decode, read_file
from gpucollect._io.tls import load_identity
from gpucollect._outputs.web.config import Tls

_VERSIONS = {
    "TLS10": ssl.TLSVersion.TLSv1,
    "TLS11": ssl.TLSVersion.TLSv1_1,
    "TLS12": ssl.TLSVersion.TLSv1_2,
    "TLS13": ssl.TLSVersion.TLSv1_3,
}
_CLIENT_AUTH = {
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
}
_CURVES = {"CurveP256": "prime256v1", "CurveP384": "secp384r1", "CurveP521": "secp521r1"}
_TLS_13_SUITES = (
    "TLS_AES_128_GCM_SHA256",
    "TLS_AES_256_GCM_SHA384",
    "TLS_CHACHA20_POLY1305_SHA256",
)
_TLS_12_SUITE = re.compile(r"TLS_(\w+)_WITH_(\w+)")


def files_of(tls: Tls, folder: Path) -> list[Path]:
    return [folder / name for name in (tls.cert_file, tls.key_file, tls.client_ca_file) if name]


def server_context(tls: Tls, folder: Path) -> ssl.SSLContext:
    """Relative paths start at `folder`."""

    def pem(text: str, name: str) -> str:
        return decode(read_file(folder / name)) if name else text

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _VERSIONS[tls.min_version]
    context.maximum_version = _VERSIONS[tls.max_version]
    chain = pem(tls.cert, tls.cert_file) + "\n" + pem(tls.key, tls.key_file)
    files = folder / tls.cert_file, folder / tls.key_file
    try:
        load_identity(context, files if tls.cert_file and tls.key_file else chain.encode())
    except ssl.SSLError:
        raise ValueError(
            "the certificate and key are not a matching, unencrypted PEM pair"
        ) from None
    if tls.client_auth_type in _CLIENT_AUTH:
        context.verify_mode = _CLIENT_AUTH[tls.client_auth_type]
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if tls.client_ca or tls.client_ca_file:
            authority = pem(tls.client_ca, tls.client_ca_file)
            context.load_verify_locations(cadata=authority.encode("ascii", "ignore").decode())
        else:
            context.load_default_certs(ssl.Purpose.CLIENT_AUTH)
    # As in Go, the suites of TLS 1.3 cannot be chosen.
    if suites := [_openssl_name(name) for name in tls.cipher_suites if name not in _TLS_13_SUITES]:
        context.set_ciphers(":".join(suites))
    if not tls.prefer_server_cipher_suites:
        context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
    if tls.curve_preferences:  # Python takes only one, and P-256 is the one that every client has.
        curve = min(tls.curve_preferences)
        context.set_ecdh_curve(_CURVES.get(curve, curve))
    return context


def _openssl_name(name: str) -> str:
    """TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 is ECDHE-RSA-AES128-GCM-SHA256."""
    if match := _TLS_12_SUITE.fullmatch(name):
        cipher = match[2].replace("AES_", "AES").replace("_CBC", "").replace("1305_SHA256", "1305")
        spelt = f"{match[1]}_{cipher}".removeprefix("RSA_").replace("_", "-")
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).set_ciphers(spelt)
            return spelt
        except ssl.SSLError:
            pass
    raise ValueError(f"cipher_suites: {name!r} is not known")
