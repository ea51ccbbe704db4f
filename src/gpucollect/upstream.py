"""Read another exporter, directly or through Prometheus, with one request per call."""

from gpucollect._upstream.exporter import Exporter, parse_text
from gpucollect._upstream.prometheus import Prometheus
from gpucollect._upstream.records import Point, Scrape, UpstreamError

__all__ = ["Exporter", "Point", "Prometheus", "Scrape", "UpstreamError", "parse_text"]
