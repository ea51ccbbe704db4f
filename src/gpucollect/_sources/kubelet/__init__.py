"""Which container holds which device, from the kubelet's pod-resources socket."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gpucollect._plugins.specs import Context, Source, SourceSpec, Unavailable, hookimpl

GPUCOLLECT_API = 1
USUAL_SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"


class Settings(Struct, frozen=True, kw_only=True):
    socket: Annotated[
        str, Meta(description=f"The pod-resources socket or its folder, as in {USUAL_SOCKET}.")
    ] = ""
    collector: Context = Context()


def _open(settings: Settings) -> Source:
    if not settings.socket:
        raise Unavailable("give --kubelet.socket to read the device plugins' allocations")
    if not (find_spec("grpc") and find_spec("google") and find_spec("google.protobuf")):
        raise RuntimeError("it needs gRPC: pip install 'gpucollect[kubelet]'")
    from gpucollect._sources.kubelet.client import Kubelet
    from gpucollect._vendors.table import VendorTable

    path = Path(settings.socket.removeprefix("unix://")).expanduser().absolute()
    return Kubelet(path, VendorTable(settings.collector.vendors))


SOURCE = SourceSpec(name="kubelet", open=_open, settings=Settings, second_hand=True, role="reader")


@hookimpl
def gpucollect_sources() -> list[SourceSpec]:
    return [SOURCE]
