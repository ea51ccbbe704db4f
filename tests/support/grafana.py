"""Fills in a dashboard's variables as Grafana does, so that its queries can be run without it."""

import json
import re
from urllib.parse import urlencode

from support.cli import http_get
from support.programs import ROOT

PAGES = {
    path.stem.removeprefix("gpucollect-"): json.loads(path.read_text())
    for path in sorted((ROOT / "deploy/grafana").glob("*.json"))
}
BUILT_IN = {"__range": "1h", "__rate_interval": "4m"}


def filled(text, values):
    return re.sub(r"\$([a-z_]+)", lambda match: (BUILT_IN | values)[match[1]], text)


def ask(url, path, **parameters):
    return json.loads(http_get(f"{url}/api/v1/{path}?{urlencode(parameters)}", timeout=600))["data"]


def options(url, variable, values, **moment):
    """What the variable offers, given the `values` of those before it."""
    kind, _, inner = filled(variable["query"], values).removesuffix(")").partition("(")
    if kind == "label_values":
        series, _, label = inner.rpartition(", ")
        return ask(url, f"label/{label}/values", **{"match[]": series})
    rows = (row["metric"] for row in ask(url, "query", query=inner, **moment)["result"])
    texts = (",".join(f'{name}="{value}"' for name, value in row.items()) for row in rows)
    found = {re.search(variable["regex"].strip("/"), text)[1] for text in texts}
    return sorted(found, reverse=variable["sort"] == 2)


def variables(url, page, chosen=(), **moment):
    """Each variable's value when the page opens, but for those that the user has `chosen`."""
    values = dict(chosen)
    for variable in page["templating"]["list"][1:]:
        name = variable["name"]
        if name in values:
            continue
        if variable["type"] == "custom":
            values[name] = variable["current"]["value"]
        elif "allValue" in variable:
            values[name] = variable["allValue"]
        else:
            offered = options(url, variable, values, **moment)
            values[name] = "|".join(offered if variable.get("includeAll") else offered[:1])
    return values
