"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_WIDTH = 24
_KEPT_BY_LINKS = (
    "datasource",
    "node_label",
    "namespace_label",
    "pod_label",
    "container_label",
    "job",
)


class Query(NamedTuple):
    title: str
    expression: str
    unit: str = "none"
    absent: str = "unknown"
    """What a table shows for a row without this figure."""


class Panel(NamedTuple):
    width: int
    height: int
    body: Json


def _link(page: str, *variables: str) -> Json:
    chosen = "".join(f"&var-{name}=${{__data.fields.{name}:percentencode}}" for name in variables)
    kept = "".join(f"${{{name}:queryparam}}&" for name in _KEPT_BY_LINKS)
    url = f"/d/gpucollect-{page}?{kept}${{__url_time_range}}{chosen}"
    return {"title": f"Open the {page} page", "url": url}


_LINKS = {
    "node": _link("node", "node"),
    "namespace": _link("workload", "namespace"),
    "pod": _link("workload", "namespace", "pod"),
}


def _panel(kind: str, title: str, text: str, queries: Sequence[Query], **target: object) -> Json:
    targets = [
        {"refId": chr(ord("A") + number), "expr": query.expression, "datasource": _SOURCE}
        | {"legendFormat": query.title, **target}
        for number, query in enumerate(queries)
    ]
    return {
        "type": kind,
        "title": title,
        "description": text,
        "datasource": _SOURCE,
        "targets": targets,
    }


def _override(matcher: str, option: str, **properties: object) -> Json:
    listed = [{"id": name.replace("_", "."), "value": value} for name, value in properties.items()]
    return {"matcher": {"id": matcher, "options": option}, "properties": listed}


def stat(title: str, text: str, width: int, *queries: Query) -> Panel:
    body = _panel("stat", title, text, queries, instant=True, range=False)
    units = [
        _override("byFrameRefID", target["refId"], unit=query.unit)
        for query, target in zip(queries, body["targets"], strict=True)
    ]
    defaults = {"noValue": "unknown", "color": {"mode": "fixed", "fixedColor": "text"}}
    options = {"textMode": "value_and_name", "graphMode": "none", "colorMode": "value"}
    reduce = {"reduceOptions": {"calcs": ["lastNotNull"]}}
    fields = {"defaults": defaults, "overrides": units}
    return Panel(width, 4, body | {"fieldConfig": fields, "options": options | reduce})


def graph(
    title: str, text: str, width: int, *queries: Query, points: int = 200, step: str = ""
) -> Panel:
    """Prometheus holds every series at every step in memory, so `points` bounds a query's size."""
    fields = {"defaults": {"unit": queries[0].unit, "min": 0}, "overrides": []}
    body = _panel("timeseries", title, text, queries, instant=False, range=True, interval=step)
    return Panel(width, 8, body | {"fieldConfig": fields, "maxDataPoints": points})


def table(
    title: str,
    text: str,
    width: int,
    labels: Sequence[str],
    *queries: Query,
    empty: str = "-",
    by: str = "",
) -> Panel:
    """A query that has only some of the first one's labels is repeated in each row that fits.

    The rows are in the order of the first label, or else the largest in the column `by` come first.
    """
    body = _panel("table", title, text, queries, instant=True, range=False, format="table")
    values = [f"Value #{t['refId']}" for t in body["targets"]] if len(queries) > 1 else ["Value"]
    named = {
        value: query.title for value, query in zip(values, queries, strict=True) if query.title
    }
    organize = {
        "excludeByName": dict.fromkeys(("Time", *(v for v in values if v not in named)), True),
        "indexByName": {name: position for position, name in enumerate((*labels, *values))},
        "renameByName": named,
    }
    steps = {
        "merge": {},
        "renameByRegex": {"regex": "exported_(.*)", "renamePattern": "$1"},
        "organize": organize,
    }
    overrides = [
        _override("byName", q.title, unit=q.unit, noValue=q.absent) for q in queries if q.title
    ]
    overrides += (
        _override("byName", name, links=[_LINKS[name]]) for name in labels if name in _LINKS
    )
    body["fieldConfig"] = {"defaults": {"noValue": empty}, "overrides": overrides}
    body["transformations"] = [{"id": name, "options": options} for name, options in steps.items()]
    body["options"] = {"sortBy": [{"displayName": by or labels[0], "desc": bool(by)}]}
    return Panel(width, 9, body)


def variable(name: str, text: str, query: str, **options: object) -> Json:
    return {
        "type": "query",
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "description": text,
        "datasource": _SOURCE,
        "query": query,
        "refresh": 1,
        "sort": 1,
        **options,
    }


def choice(name: str, text: str, default: str, **values: int) -> Json:
    options = [{"text": k, "value": str(v), "selected": k == default} for k, v in values.items()]
    return {
        "type": "custom",
        "name": name,
        "label": name.replace("_", " ").capitalize(),
        "description": text,
        "query": ", ".join(f"{key} : {value}" for key, value in values.items()),
        "options": options,
        "current": next(option for option in options if option["selected"]),
    }


def dashboard(page: str, variables: Sequence[Json], *panels: Panel, refresh: str = "1m") -> Json:
    source = {
        "type": "datasource",
        "name": "datasource",
        "label": "Data source",
        "query": "prometheus",
    }
    others = {"type": "dashboards", "title": "gpucollect", "tags": ["gpucollect"]}
    return {
        "uid": f"gpucollect-{page}",
        "title": f"gpucollect / {page.capitalize()}",
        "tags": ["gpucollect"],
        "schemaVersion": 39,
        "refresh": refresh,
        "time": {"from": "now-6h", "to": "now"},
        "links": [others | {"keepTime": True, "includeVars": True}],
        "templating": {"list": [source, *variables]},
        "panels": list(_laid_out(panels)),
    }


def _laid_out(panels: Sequence[Panel]) -> Iterator[Json]:
    x = y = 0
    for number, (width, height, body) in enumerate(panels, 1):
        yield {"id": number, "gridPos": {"x": x, "y": y, "w": width, "h": height}} | body
        x = (x + width) % _WIDTH
        y += 0 if x else height
