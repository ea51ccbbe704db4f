"""Grafana's JSON for the few kinds of panel that the dashboards use."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]

_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_WIDTH = 24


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
    url = f"/d/gpucollect-{page}?${{datasource:queryparam}}&${{__url_time_range}}{chosen}"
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


def graph(title: str, text: str, width: int, *queries: Query) -> Panel:
    fields = {"defaults": {"unit": queries[0].unit, "min": 0}, "overrides": []}
    body = _panel("timeseries", title, text, queries, instant=False, range=True)
    return Panel(width, 8, body | {"fieldConfig": fields})


def table(
    title: str, text: str, width: int, labels: Sequence[str], *queries: Query, empty: str = "-"
) -> Panel:
    """Every query must have just these labels. One called `order` sorts the rows, and is hidden."""
    body = _panel("table", title, text, queries, instant=True, range=False, format="table")
    values = [f"Value #{t['refId']}" for t in body["targets"]] if len(queries) > 1 else ["Value"]
    named = {
        value: query.title for value, query in zip(values, queries, strict=True) if query.title
    }
    organize = {
        "excludeByName": dict.fromkeys(
            ("Time", "order", *(v for v in values if v not in named)), True
        ),
        "indexByName": {name: position for position, name in enumerate((*labels, *values))},
        "renameByName": named,
    }
    steps = {"merge": {}, "sortBy": {"sort": [{"field": labels[0]}]}, "organize": organize}
    overrides = [
        _override("byName", q.title, unit=q.unit, noValue=q.absent) for q in queries if q.title
    ]
    overrides += (
        _override("byName", name, links=[_LINKS[name]]) for name in labels if name in _LINKS
    )
    body["fieldConfig"] = {"defaults": {"noValue": empty}, "overrides": overrides}
    body["transformations"] = [{"id": name, "options": options} for name, options in steps.items()]
    return Panel(width, 9, body)


def variable(name: str, expression: str) -> Json:
    return {
        "type": "query",
        "name": name,
        "datasource": _SOURCE,
        "query": f"query_result(count by ({name}) ({expression}))",
        "regex": f'/{name}="([^"]+)"/',
        "refresh": 2,
        "sort": 1,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
    }


def dashboard(page: str, variables: Sequence[Json], *panels: Panel) -> Json:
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
        "refresh": "1m",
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
