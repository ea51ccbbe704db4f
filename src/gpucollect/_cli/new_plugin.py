"""`gpucollect new-plugin`: start a vendor's package."""

import re
import shlex
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template

import click

from gpucollect._plugins.checks import RESERVED_NAMES
from gpucollect._plugins.discovery import discover
from gpucollect._text import describe, one_line
from gpucollect._version import __version__

_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_TARGETS = {
    "pyproject.toml": "pyproject.toml",
    "README.md": "README.md",
    "gitignore": ".gitignore",
    "plugin.py": "src/$module/__init__.py",
    "test_plugin.py": "tests/test_plugin.py",
    "tool": "tests/$name-smi",
}


@click.command("new-plugin")
@click.argument("name")
@click.option("--directory", metavar="DIR", help="Where to write it. Default: gpucollect-NAME.")
def new_plugin(name: str, directory: str | None) -> None:
    """Write a plugin package, with tests, for a source called NAME."""
    name = re.sub(r"^gpucollect[-_]", "", name.strip().lower())
    _check_name(name)
    folder = Path(directory or f"gpucollect-{name}").expanduser()
    contents = {folder / path: text for path, text in _package(name).items()}
    for path in contents:
        if path.exists() or path.is_symlink():
            raise click.ClickException(f"{path} exists, so nothing was written; see --directory")
    try:
        _write_all_or_none(contents)
    except OSError as error:
        raise click.ClickException(f"cannot write {describe(error)}") from None
    click.echo(f"Wrote {len(contents)} files. Next:")
    click.echo(f"  cd {one_line(shlex.quote(str(folder)))}")
    click.echo("  pip install --editable '.[test]'\n  pytest\n  gpucollect plugins")


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise click.UsageError(f"{name!r} must be a letter, then letters, digits, - or _")
    # Its own package may be installed already, but nothing can take a built-in's place.
    built_in = [plugin for plugin in discover(is_guarded=True) if plugin.is_built_in]
    taken = {plugin.name for plugin in built_in}
    if name in taken | RESERVED_NAMES:
        raise click.UsageError(f"the name {name!r} is taken by gpucollect; try {name}-native")


def _package(name: str) -> dict[str, str]:
    word = name.replace("-", "_")
    values = {
        "name": name,
        "package": f"gpucollect-{name}",
        "module": f"gpucollect_{word}",
        "domain": name.replace("_", "-"),
        "upper": word.upper(),
        "version": __version__,
    }
    templates = files("gpucollect._cli") / "plugin_template"
    texts = {to: (templates / f"{one}.in").read_text("utf-8") for one, to in _TARGETS.items()}
    return {Template(to).substitute(values): Template(texts[to]).substitute(values) for to in texts}


def _write_all_or_none(contents: Mapping[Path, str]) -> None:
    written: list[Path] = []
    try:
        for path, text in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("x", encoding="utf-8") as file:
                written.append(path)
                file.write(text)
            if text.startswith("#!"):
                path.chmod(path.stat().st_mode | 0o111)
    except OSError:
        for path in written:
            path.unlink()
        raise
