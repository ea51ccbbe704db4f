"""Read another exporter, directly or through Prometheus, or post to a receiver.

Each call is one request. The HTTP client and the text parser are loaded on first use, so an
inactive source costs little.
"""

from gpucollect._upstream.access import Access
from gpucollect._upstream.exporter import Exporter
from gpucollect._upstream.prometheus import Prometheus
from gpucollect._upstream.receiver import Receiver
from gpucollect._upstream.records import Point, Reply, Scrape, UpstreamError, as_exported
from gpucollect._upstream.settings import Settings
from gpucollect._upstream.text import parse_text

__all__ = [
    "Access",
    "Exporter",
    "Point",
    "Prometheus",
    "Receiver",
    "Reply",
    "Scrape",
    "Settings",
    "UpstreamError",
    "as_exported",
    "parse_text",
]
