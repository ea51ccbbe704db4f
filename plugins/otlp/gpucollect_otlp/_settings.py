"""The flags. What they leave open comes from OpenTelemetry's variables."""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta

from gpucollect.upstream import Access, Receiver


class Settings(Access, frozen=True, kw_only=True):
    """Operators put `OTEL_*` variables into every pod, so those alone start no push."""

    endpoint: Annotated[
        str,
        Meta(title="URL", description="Push to this OTLP/HTTP receiver, as in http://otel:4318."),
    ] = ""
    enabled: Annotated[
        bool | None, Meta(description="Push to where OTEL_EXPORTER_OTLP_ENDPOINT says.")
    ] = None
    interval: Annotated[
        timedelta | None,
        Meta(
            title="DURATION",
            description="Time between pushes; 0 pushes every collection. Default: 60s.",
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.endpoint:
            Receiver(self.endpoint).close()  # It connects to nothing yet, but checks the URL.

    @property
    def is_on(self) -> bool:
        return bool(self.endpoint) if self.enabled is None else self.enabled
