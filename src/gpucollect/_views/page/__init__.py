"""The page at `/`. It is one document, so a proxy's path prefix cannot break it."""

import base64
import hashlib
import html
from functools import cache
from pathlib import Path
from string import Template

import msgspec

from gpucollect._model.groups import Occupancy, Tenancy
from gpucollect._model.snapshot import Snapshot
from gpucollect._version import __version__
from gpucollect._views.overview import capacity, cards_by_node, holds, totals, trouble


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
    """What the page's script draws."""
    by_node = cards_by_node(snapshot)
    nodes = [
        {"name": name, "totals": totals(cards), "cards": list(map(_card, cards))}
        for name, cards in by_node.items()
    ]
    whole = totals([card for cards in by_node.values() for card in cards])
    return msgspec.json.encode(
        {"time": snapshot.time, "totals": whole, "nodes": nodes, "sources": snapshot.sources}
    )


def _card(card: Occupancy) -> dict[str, object]:
    device = card.device
    return {name: getattr(device, name) for name in ("id", "vendor", "model", "index")} | {
        "trouble": trouble(device),
        "capacity": capacity(card),
        "requested": device.memory_allocated_bytes,
        "holders": device.tenants,
        "doubt": device.doubt,
        "used": card.memory_used_bytes,
        "unattributed": device.memory_unattributed_bytes,
        "utilization": device.utilization_ratio,
        "temperature": device.temperature_celsius,
        "power": device.power_watts,
        "partitions": device.partitions,
        "consumers": list(map(_consumer, card.tenancies)),
    }


def _consumer(tenancy: Tenancy) -> dict[str, object]:
    row, labels = tenancy.usage, tenancy.pod.labels if tenancy.pod else {}
    return {
        "name": tenancy.name,
        "partition": row.partition,
        "holds": holds(tenancy),
        "requested": tenancy.allocation and tenancy.allocation.memory_bytes,
        "used": row.memory_bytes,
        "utilization": row.utilization_ratio,
        "memory_method": row.memory_method,
        "utilization_method": row.utilization_method,
        "labels": {key: value for key, value in labels.items() if value},
    }


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
