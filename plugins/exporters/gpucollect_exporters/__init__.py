"""Other vendors' cards, read from their own exporters by declarative mappings."""

from collections.abc import Iterator
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, NoReturn

from msgspec import Meta, Struct
from msgspec.structs import replace

import gpucollect
from gpucollect.upstream import Settings
from gpucollect_exporters._loading import read_mapping
from gpucollect_exporters._source import MappedExporter, estimate

__all__ = ["load_mapping", "source"]

GPUCOLLECT_API = 1

_SHIPPED = Path(__file__).with_name("mappings")


def source(name: str) -> gpucollect.SourceSpec:
    """A shipped mapping's source, such as `dcgm`. Open it with an `upstream.Settings`."""
    shipped = _files_by_name(_SHIPPED)
    if name not in shipped:
        raise ValueError(f"no mapping is called {name!r}; known: {', '.join(shipped)}")
    return load_mapping(shipped[name])


def load_mapping(path: str | PathLike[str]) -> gpucollect.SourceSpec:
    """A source named after the file. A mistake is a `ValueError` that names the file and key."""
    file = Path(path).expanduser()
    mapping = read_mapping(file)
    return gpucollect.SourceSpec(
        name=file.stem,
        open=partial(MappedExporter, file.stem, mapping, shipped=file.parent == _SHIPPED),
        settings=Settings,
        vendor=mapping.vendor,
        estimate=estimate if mapping.estimate else None,
        resources=mapping.resources,
        role="reader",
        second_hand=True,
        cluster=True,
    )


class _PluginSettings(Struct, frozen=True, kw_only=True):
    mapping: Annotated[
        tuple[str, ...],
        Meta(description="A mapping, or a folder of them. NAME.toml adds the source NAME."),
    ] = ()
    estimate: Annotated[
        tuple[str, ...],
        Meta(description="Split this source's shared cards in proportion to allocated memory."),
    ] = ()

    def __post_init__(self) -> None:
        known = self.files()
        for name in filter(None, self.estimate):
            if name not in known:
                raise ValueError(f"estimate: {name!r} is no mapping; known: {', '.join(known)}")

    def files(self) -> dict[str, Path]:
        """A user's file takes the place of a shipped one of its name."""
        paths = (_SHIPPED, *(Path(name).expanduser() for name in self.mapping if name))
        return {name: file for path in paths for name, file in _files_by_name(path).items()}


GPUCOLLECT_SETTINGS = _PluginSettings


@gpucollect.hookimpl
def gpucollect_sources(plugin_settings: _PluginSettings) -> Iterator[gpucollect.SourceSpec]:
    for name, file in plugin_settings.files().items():
        try:
            spec = load_mapping(file)
        except ValueError as error:
            spec = _always_down(name, str(error))
        yield replace(spec, estimate=estimate) if name in plugin_settings.estimate else spec


def _always_down(name: str, cause: str) -> gpucollect.SourceSpec:
    """A source for a faulty mapping. It keeps its flags, so that the other sources still start."""

    def refuse(settings: Settings) -> NoReturn:
        raise ValueError(cause)

    return gpucollect.SourceSpec(
        name=name, open=refuse, settings=Settings, cluster=True, role="reader"
    )


def _files_by_name(path: Path) -> dict[str, Path]:
    if not path.exists():
        raise ValueError(f"no such mapping file: {path}")
    files = sorted(path.glob("[!.]*.toml")) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"{path} holds no .toml file")
    return {file.stem: file for file in files}
