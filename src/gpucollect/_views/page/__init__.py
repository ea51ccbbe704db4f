"""The page at `/`. It is one document, so a proxy's path prefix cannot break it."""

import base64
import hashlib
import html
from functools import cache
from pathlib import Path
from string import Template

from gpucollect._version import __version__

# They are joined into one script, so each may use what those before it define.
_SCRIPTS = (
    *("dom", "words", "address", "feed", "list"),
    *("nodes", "tenants", "summary", "report", "main"),
)


@cache
def document(name: str) -> tuple[bytes, dict[str, str]]:
    """The page, and the headers under which only its own script and style can run."""
    style = _read("page.css")
    script = "\n".join(['"use strict";', *(_read(f"script/{part}.js") for part in _SCRIPTS)])
    text = Template(_read("page.html")).substitute(
        name=html.escape(name), version=__version__, style=style, script=script
    )
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return text.encode(errors="replace"), {"Content-Security-Policy": policy}


def _read(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
