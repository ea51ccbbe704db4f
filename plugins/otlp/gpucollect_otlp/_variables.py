"""OpenTelemetry's standard variables. A flag beats them, and an empty one counts as unset."""

import logging
import os
import socket
from urllib.parse import unquote

from msgspec.structs import replace

from gpucollect import Unavailable
from gpucollect.upstream import Receiver
from gpucollect_otlp._settings import Settings

log = logging.getLogger("gpucollect.otlp")

_PATH = "/v1/metrics"
_OWN_ENDPOINT = "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT"
_LONGEST_MILLISECONDS = 2**31 - 1


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def _exporters(ending: str) -> str:
    """The name of the exporter's variable that counts: the one for metrics, if that is set."""
    own = f"OTEL_EXPORTER_OTLP_METRICS_{ending}"
    return own if _text(own) else f"OTEL_EXPORTER_OTLP_{ending}"


def _seconds(variable: str, default: float) -> float:
    text = _text(variable)
    if text.isdecimal() and 0 < float(text) <= _LONGEST_MILLISECONDS:
        return float(text) / 1000
    if text:
        log.warning("%s is ignored: it must be a whole number of milliseconds above 0", variable)
    return default


def _pairs(variable: str) -> dict[str, str]:
    items = [item.partition("=") for item in _text(variable).split(",") if item.strip()]
    pairs = [(key.strip(), value.strip()) for key, equals, value in items if equals and key.strip()]
    if len(pairs) < len(items):  # It may be a secret, so it is not repeated.
        log.warning("a part of %s is ignored: each must look like key=value", variable)
    return {unquote(key): unquote(value) for key, value in pairs}


def check_wanted() -> None:
    for variable, value in (("OTEL_SDK_DISABLED", "true"), ("OTEL_METRICS_EXPORTER", "none")):
        if _text(variable).lower() == value:
            log.warning("output otlp is off, because %s is %s", variable, value)
            raise Unavailable(f"{variable} is {value}")


def check_temporality() -> None:
    variable = "OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE"
    if _text(variable).lower() not in ("", "cumulative"):
        log.warning("%s is ignored: counters are always cumulative", variable)


def interval_seconds(settings: Settings) -> float:
    if settings.interval is not None:
        return settings.interval.total_seconds()
    return _seconds("OTEL_METRIC_EXPORT_INTERVAL", 60)


def push_seconds() -> float:
    return _seconds("OTEL_METRIC_EXPORT_TIMEOUT", 30)


def request_seconds() -> float:
    return _seconds(_exporters("TIMEOUT"), 10)


def wants_gzip() -> bool:
    variable = _exporters("COMPRESSION")
    if (text := _text(variable).lower()) not in ("", "gzip", "none"):
        log.warning("%s is ignored: it must be gzip or none", variable)
    return text != "none"


def resource() -> dict[str, str]:
    # In a pod the host's name is the pod's, which tells two agents on one node apart.
    usual = {"service.name": "gpucollect", "service.instance.id": socket.gethostname()}
    named = {"service.name": name} if (name := _text("OTEL_SERVICE_NAME")) else {}
    return usual | _pairs("OTEL_RESOURCE_ATTRIBUTES") | named


def receiver(settings: Settings, content_headers: dict[str, str]) -> Receiver:
    url, path = settings.endpoint, _PATH
    if not url:
        if _text(protocol := _exporters("PROTOCOL")).lower() == "grpc":
            raise ValueError(
                f"{protocol} is grpc; give the receiver's HTTP port in --otlp.endpoint"
            )
        url = _text(_exporters("ENDPOINT")) or "http://localhost:4318"
        path = "" if _text(_OWN_ENDPOINT) else _PATH
    if "://" not in url and _text(_exporters("INSECURE")).lower() == "false":
        url = f"https://{url.strip()}"
    headers = _pairs(_exporters("HEADERS")) | content_headers
    try:
        return Receiver(url, path, access=_access(settings), headers=headers)
    except ValueError as error:  # The flags have been checked already.
        endings = "ENDPOINT", "HEADERS", "CERTIFICATE", "CLIENT_CERTIFICATE", "CLIENT_KEY"
        given = ", ".join(filter(_text, map(_exporters, endings)))
        raise ValueError(f"{error}; check {given or 'the --otlp flags'}") from None


def _access(settings: Settings) -> Settings:
    access = replace(settings, ca_file=settings.ca_file or _text(_exporters("CERTIFICATE")))
    if settings.cert_file:
        return access
    certificate, key = _text(_exporters("CLIENT_CERTIFICATE")), _text(_exporters("CLIENT_KEY"))
    return replace(access, cert_file=certificate, key_file=key)
