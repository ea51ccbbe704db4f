"""Allocations and schedulable devices, from HAMi's annotations on this node and its pods."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from gpucollect._plugins.specs import Source, SourceSpec, Unavailable, hookimpl

GPUCOLLECT_API = 1


class Settings(Struct, frozen=True, kw_only=True):
    """Where nodes and pods come from. A collector fills in the last two fields."""

    files: Annotated[
        tuple[str, ...],
        Meta(description="Nodes and pods saved by kubectl as JSON or YAML; - is standard input."),
    ] = ()
    kubeconfig: Annotated[str, Meta(description="Watch the cluster this kubeconfig names.")] = ""
    context: Annotated[
        str, Meta(description="Watch this context's cluster, not the kubeconfig's current one.")
    ] = ""
    in_cluster: Annotated[
        bool, Meta(description="Watch the cluster we run in, with the pod's service account.")
    ] = False
    node_name: str | None = None
    vendor_resources: Mapping[str, str] = {}

    def __post_init__(self) -> None:
        if isinstance(self.files, str):
            raise ValueError("files takes a list of names, not one string")
        if sum(map(bool, (self.files, self.kubeconfig or self.context, self.in_cluster))) > 1:
            choices = "-f, --kubeconfig (or --context) and --in-cluster"
            raise ValueError(f"choose one of {choices}; variables and the config file count too")
        if self.kubeconfig:
            from gpucollect._sources.kubernetes.kubeconfig import existing_files

            existing_files(self.kubeconfig)
        for name in self.files:
            if name != "-" and not Path(name).expanduser().exists():
                raise ValueError(f"no such file: {name}")


def _open(settings: Settings) -> Source:
    if not (settings.files or settings.kubeconfig or settings.context or settings.in_cluster):
        raise Unavailable("give --in-cluster, --kubeconfig or -f to read allocations")
    if settings.node_name is None:
        raise ValueError("pods are not listed without a node name: set --node-name or NODE_NAME")
    # Imported late: YAML and TLS are dead weight on a host outside Kubernetes.
    if settings.files:
        from gpucollect._sources.kubernetes.files import FileSource

        return FileSource(settings.files, settings.node_name, settings.vendor_resources)

    from gpucollect._sources.kubernetes import kubeconfig
    from gpucollect._sources.kubernetes.live import LiveSource

    if settings.in_cluster:
        access = kubeconfig.in_cluster()
    else:
        access = kubeconfig.load(settings.kubeconfig, settings.context)
    return LiveSource(access, settings.node_name, settings.vendor_resources)


SOURCE = SourceSpec(name="kubernetes", open=_open, settings=Settings)
"""The `kubernetes` source, for a collector that takes its sources directly."""


@hookimpl
def gpucollect_sources() -> list[SourceSpec]:
    return [SOURCE]
