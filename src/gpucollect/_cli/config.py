"""The core's own options, and the TOML file behind `--config`."""

from datetime import timedelta
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from gpucollect._io.toml import toml_document
from gpucollect._plugins.settings import build_settings
from gpucollect._plugins.specs import Context

Tables = dict[str, dict[str, Any]]
"""Values by their setting's name, for each source, plugin and group of options."""
Names = tuple[str, ...]
RESOURCES = "resources"
"""The table that describes Kubernetes resources, by their names."""


def _help(metavar: str, text: str) -> Meta:
    return Meta(title=metavar, description=text)


class Options(Struct, frozen=True, kw_only=True):
    node_name: Annotated[str, _help("NAME", "This node's name. Default: $NODE_NAME.")] = ""
    cluster: Annotated[bool, _help("", "Read every node through Kubernetes and Prometheus.")] = (
        False
    )
    host_users: Annotated[
        bool, _help("", "Make tenants of the users whose processes are in no container or job.")
    ] = False
    source: Annotated[Names, _help("NAME", "Use only this source.")] = ()
    disable: Annotated[Names, _help("NAME", "Omit a source, output or plugin.")] = ()
    schema: Annotated[Names, _help("NAME", "Metric names to use. Default: native.")] = ()
    timeout: Annotated[
        timedelta | None, _help("SECONDS", "For a collection. Default: 5; 8 with --cluster.")
    ] = None
    drop_metrics: Annotated[Names, _help("PATTERN", "Leave these out; * matches any text.")] = ()
    cache_seconds: Annotated[
        timedelta, _help("SECONDS", "Reuse a collection for this long. Default: 1.")
    ] = timedelta(seconds=1)
    interval: Annotated[
        timedelta, _help("SECONDS", "Collect in the background this often, not when scraped.")
    ] = timedelta(0)
    restart_dir: Annotated[
        str,
        _help("DIR", "Exit if only a new container can get the driver; count tries here."),
    ] = ""


class WebOptions(Struct, frozen=True, kw_only=True):
    listen_address: Annotated[
        str, _help("[HOST]:PORT", "No HOST means everywhere. Default: 127.0.0.1:19400.")
    ] = ""
    config_file: Annotated[
        str, _help("FILE", "TLS and passwords, as for Prometheus' own exporters.")
    ] = ""


class PathOptions(Struct, frozen=True, kw_only=True):
    procfs: Annotated[str, _help("DIR", "The host's /proc. Default: /proc.")] = ""
    rootfs: Annotated[str, _help("DIR", "The host's /, for names of users and containers.")] = ""


class Group(NamedTuple):
    name: str
    settings: type[Struct]


GROUPS = (Group("", Options), Group("web", WebOptions), Group("path", PathOptions))


def build_options(tables: Tables) -> list[Any]:
    return [build_settings(group, tables.get(group.name, {}), Context()) for group in GROUPS]


def load_config(path: str) -> Tables:
    """A file that cannot be read or has a mistake in it is a `ValueError` that names it."""
    with toml_document(path) as document:
        if isinstance(document.get("demo"), bool) and document.pop("demo"):
            document["demo"] = {"enabled": True}
        tables = {key: value for key, value in document.items() if isinstance(value, dict)}
        tables[""] = {key: value for key, value in document.items() if key not in tables}
        build_options(tables)
    return {
        name: own if name == RESOURCES else {k.replace("-", "_"): v for k, v in own.items()}
        for name, own in tables.items()
    }
