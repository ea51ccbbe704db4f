"""Push the metrics to an OpenTelemetry receiver, by OTLP over HTTP."""

from gpucollect import Output, OutputSpec, Unavailable, hookimpl
from gpucollect_otlp._settings import Settings

__all__ = ["OUTPUT", "Settings"]

GPUCOLLECT_API = 1


def _open(settings: Settings) -> Output:
    if not settings.is_on:
        raise Unavailable("give --otlp.endpoint")
    try:
        from gpucollect_otlp._output import Otlp
    except ModuleNotFoundError:
        raise RuntimeError("it needs opentelemetry-proto: pip install 'gpucollect[otlp]'") from None
    return Otlp(settings)


OUTPUT = OutputSpec(name="otlp", open=_open, settings=Settings)
"""The `otlp` output. It is off until its settings ask for it."""


@hookimpl
def gpucollect_outputs() -> list[OutputSpec]:
    return [OUTPUT]
