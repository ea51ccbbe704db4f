"""The page at `/`. It is one document, so a proxy's path prefix cannot break it."""

import base64
import hashlib
import html
from functools import cache
from pathlib import Path
from string import Template

import msgspec

from gpucollect._model.snapshot import Snapshot
from gpucollect._version import __version__


@cache
def document(name: str) -> tuple[bytes, dict[str, str]]:
    """The page, and the headers under which only its own script and style can run."""
    frame, style, script = (
        Path(__file__).with_name(f"page.{ending}").read_text("utf-8")
        for ending in ("html", "css", "js")
    )
    text = Template(frame).substitute(
        name=html.escape(name), version=__version__, style=style, script=script
    )
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return text.encode(errors="replace"), {"Content-Security-Policy": policy}


def overview(snapshot: Snapshot) -> bytes:
    from gpucollect._views.overview import overview_of

    return msgspec.json.encode(overview_of(snapshot))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
