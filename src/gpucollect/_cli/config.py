"""The TOML file behind `--config`."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpucollect._io.files import decode, read_file
from gpucollect._text import unknown_name


class Config(Struct, frozen=True, kw_only=True):
    """The shared options, named as their flags are, and a table for each source."""

    node_name: str | None = None
    source: list[str] | str = []
    disable: list[str] | str = []
    schema: list[str] | str = []
    drop_metrics: list[str] | str = []
    timeout: float | str | None = None
    cache_seconds: float | str | None = None
    interval: float | str | None = None
    demo: bool = False
    cluster: bool = False
    listen_address: str | None = None
    web_config_file: str | None = None
    procfs: str | None = None
    tables: dict[str, dict[str, Any]] = {}

    def names(self, key: str) -> list[str]:
        value: list[str] | str = getattr(self, key)
        return [value] if isinstance(value, str) else value


_TOP_LEVEL = set(Config.__struct_fields__) - {
    "listen_address",
    "web_config_file",
    "procfs",
    "tables",
}


def load_config(path: str) -> Config:
    """A file that cannot be read or has a mistake in it is a `ValueError` that names it."""
    try:
        document = tomllib.loads(decode(read_file(Path(path).expanduser())))
        tables = {key: value for key, value in document.items() if isinstance(value, dict)}
        options = _known({k: v for k, v in document.items() if k not in tables}, _TOP_LEVEL, "key")
        web = _known(tables.pop("web", {}), {"listen_address", "config_file"}, "web key")
        web["web_config_file"] = web.pop("config_file", None)
        paths = _known(tables.pop("path", {}), {"procfs"}, "path key")
        return msgspec.convert(options | web | paths | {"tables": tables}, Config)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except RecursionError:
        raise ValueError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _known(table: dict[str, Any], names: Collection[str], kind: str) -> dict[str, Any]:
    for key in table:
        if key.replace("-", "_") not in names:
            problem = unknown_name(kind, key, (name.replace("_", "-") for name in names))
            raise ValueError(f"{problem} (a source's settings go in a table such as [kubernetes])")
    return {key.replace("-", "_"): value for key, value in table.items()}
