"""Allocations, schedulable devices and pods' names, from Kubernetes objects."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

from gpucollect._plugins.specs import Context, Source, SourceSpec, Unavailable, hookimpl
from gpucollect._text import pod_label_name
from gpucollect._vendors.records import vendors_from

if TYPE_CHECKING:
    from gpucollect._kube.api.kubeconfig import Access
    from gpucollect._kube.scheduler.reading import ObjectReader

GPUCOLLECT_API = 1


class Settings(Struct, frozen=True, kw_only=True):
    """Where nodes and pods come from. A collector fills in the last four fields."""

    files: Annotated[
        tuple[str, ...],
        Meta(description="Nodes and pods saved by kubectl as JSON or YAML; - is standard input."),
    ] = ()
    kubeconfig: Annotated[str, Meta(description="Read the cluster this kubeconfig names.")] = ""
    context: Annotated[
        str, Meta(description="Read this context's cluster, not the kubeconfig's current one.")
    ] = ""
    in_cluster: Annotated[
        bool, Meta(description="Read the cluster we run in, with the pod's service account.")
    ] = False
    pod_labels: Annotated[
        tuple[str, ...], Meta(description="A pod label to export on gpucollect_pod_info.")
    ] = ()
    volcano_memory_factor: Annotated[
        int, Meta(ge=1, description="The gpuMemoryFactor of Volcano's vGPU plugin. Default: 1.")
    ] = 1
    hami_memory_factor: Annotated[
        int, Meta(ge=1, description="The memoryFactor in HAMi's device config. Default: 1.")
    ] = 1
    node_name: str | None = None
    vendor_resources: Mapping[str, str] = {}
    whole_cluster: bool = False
    collector: Context = Context()

    def __post_init__(self) -> None:
        if isinstance(self.files, str) or isinstance(self.pod_labels, str):
            raise ValueError("files and pod-labels take a list of names, not one string")
        spellings: dict[str, str] = {}
        for key in self.pod_labels:
            if not re.fullmatch(r"[\w./-]*", key, re.ASCII):
                raise ValueError(f"pod-labels: {key!r} is not a label's key; give one at a time")
            if (other := spellings.setdefault(pod_label_name(key), key)) != key:
                raise ValueError(f"pod-labels: {other!r} and {key!r} are one label to Prometheus")
        if sum(map(bool, (self.files, self.kubeconfig or self.context, self.in_cluster))) > 1:
            choices = "-f, --kubeconfig (or --context) and --in-cluster"
            raise ValueError(f"choose one of {choices}; variables and the config file count too")
        if self.kubeconfig:
            from gpucollect._kube.api.kubeconfig import existing_files

            existing_files(self.kubeconfig)
        for name in self.files:
            if name != "-" and not Path(name).expanduser().exists():
                raise ValueError(f"no such file: {name}")


def names_a_cluster(settings: Settings) -> bool:
    return bool(settings.files or settings.kubeconfig or settings.context or settings.in_cluster)


def _open(settings: Settings) -> Source:
    if not names_a_cluster(settings):
        raise Unavailable("give --in-cluster, --kubeconfig or -f to read allocations")
    if settings.node_name is None and not settings.whole_cluster:
        raise ValueError("pods are not listed without a node name: set --node-name or NODE_NAME")
    # Imported late: YAML and TLS are dead weight on a host outside Kubernetes.
    if settings.files:
        from gpucollect._sources.kubernetes.files import FileSource

        return FileSource(settings.files, reader_of(settings))

    from gpucollect._sources.kubernetes.live import LiveSource

    return LiveSource(access_of(settings), reader_of(settings))


def reader_of(settings: Settings) -> "ObjectReader":
    from gpucollect._kube.scheduler.reading import ObjectReader
    from gpucollect._vendors.table import VendorTable

    added = settings.collector.vendors or vendors_from(settings.vendor_resources)
    vendors = VendorTable(added, settings.volcano_memory_factor, settings.hami_memory_factor)
    return ObjectReader(vendors, tuple(filter(None, settings.pod_labels)), settings.node_name)


def access_of(settings: Settings) -> "Access":
    from gpucollect._kube.api import kubeconfig

    if settings.in_cluster:
        return kubeconfig.in_cluster()
    return kubeconfig.load(settings.kubeconfig, settings.context)


SOURCE = SourceSpec(
    name="kubernetes", open=_open, settings=Settings, cluster=True, role="scheduler"
)
"""The `kubernetes` source, for a collector that takes its sources directly."""


@hookimpl
def gpucollect_sources() -> list[SourceSpec]:
    return [SOURCE]
