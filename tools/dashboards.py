"""The dashboards. `make reference` writes them to deploy/grafana and into the chart.

A query selects a figure, keeps one exporter's copy of it for each node, and adds it up.
"""

from collections.abc import Callable

from grafana import Json, Panel, Query, choice, dashboard, graph, stat, table, variable

BYTES, RATIO, CARDS = "bytes", "percentunit", "short"

# Each of these variables holds a label's name, with or without `exported_`.
NODE, NAMESPACE = "$node_label", "$namespace_label"
POD, CONTAINER = "$pod_label", "$container_label"
CARD = f"{NODE}, device_uuid"
WORKLOAD = f"{NAMESPACE}, {POD}"
TENANT = f"{WORKLOAD}, {CONTAINER}, hpc_job, user, partition, exported_partition"
TENANT_COLUMNS = "namespace", "pod", "container", "hpc_job", "user", "partition"

JOB = 'job=~"$job"'
ON_NODES = f'{JOB}, {NODE}=~"$node"'
OF_PODS = f'{JOB}, {NAMESPACE}=~"$namespace", {POD}=~"$pod"'

_KNOWS_HOLDERS = " and gpucollect_node_devices_held"
_TENANT_POINTS = 100
"""A fleet has more tenants than anything else, so their curves get few steps."""
_POD_POINTS = 60
"""A curve for each of 80,000 pods must be drawn within Prometheus' two minutes."""


def best(figure: str, knowing: str = "") -> str:
    """The exporter to believe for each node: an agent before a cluster exporter, and just one.

    A node has a `device_uuid` only if it has no name. If `figure` is of chosen nodes, only those
    are ranked, so that a node's page does not grow dearer with the fleet.
    """
    scope = ON_NODES if ON_NODES in figure else JOB
    return f"topk by ({NODE}, vendor, device_uuid) (1, gpucollect_node_rank{{{scope}}}{knowing})"


def row(figure: str, by: str, knowing: str = "", pick: str = "max") -> str:
    """For a figure that is shown as it is, and not added up."""
    believed = f"on (job, instance, {NODE}, vendor) {best(figure, knowing)}"
    return f"{pick} by ({by}) ({figure} and {believed})"


def once(figure: str, own: str, knowing: str = "") -> str:
    """For a figure that is added up. `own` are its labels beyond the node's.

    Matching on all the others also tells apart the copies of two Prometheus replicas.
    """
    return f"{figure} and {f'ignoring ({own}) ' if own else ''}{best(figure, knowing)}"


def total(figure: str, by: str = "") -> str:
    return f"sum by ({by}) ({figure})" if by else f"sum({figure})"


def of_nodes(name: str, scope: str, by: str = "") -> str:
    figure = f"gpucollect_node_{name}{{{scope}}}"
    return total(once(figure, "", f" and gpucollect_node_{name}"), by)


def of_card(name: str, scope: str) -> str:
    """With MIG on, a driver may give a figure only for the instances."""
    own, parts = (f"gpucollect_device_{word}{name}{{{scope}}}" for word in ("", "partitions_"))
    return f"({own} or {parts})"


def of_tenant(name: str, scope: str) -> str:
    return f"gpucollect_container_{name}{{{scope}}}"


def tenants(figure: str, by: str, knowing: str = "") -> str:
    return total(once(figure, f"device_uuid, {TENANT}", knowing), by)


def without_fallback(name: str, scope: str) -> str:
    """A `fallback` zero stands for a card that could not be read."""
    failed = f'gpucollect_container_info{{{name.partition("_")[0]}_method="fallback"}}'
    methods = "memory_method, utilization_method, container_name"
    return f"{of_tenant(name, scope)} unless ignoring ({methods}) {failed}"


def memory(scope: str, by: str = "") -> list[Query]:
    # The nodes that are known to be free add up to 0, which must not pass for an idle cluster.
    name, same = "gpucollect_node_memory_allocated_bytes", f"on ({NODE}, vendor, device_uuid)"
    unknown = total(f"gpucollect_node_devices{{{scope}}} unless {same} {name}{{{JOB}}}", by)
    requested = f"{of_nodes('memory_allocated_bytes', scope, by)} unless "
    requested += f"({total(f'{name}{{{scope}}}', by)} == 0 and {unknown})"
    return [
        Query("Capacity", of_nodes("capacity_bytes", scope, by), BYTES),
        Query("Requested", requested, BYTES),
        Query("Used", of_nodes("memory_used_bytes", scope, by), BYTES),
    ]


def use(scope: str, by: str = "", add: Callable[[str, str, str], str] = tenants) -> list[Query]:
    requested, share = (of_tenant(n, scope) for n in ("memory_allocated_bytes", "share_ratio"))
    used, busy = (without_fallback(n, scope) for n in ("memory_used_bytes", "utilization_ratio"))
    return [
        Query("Memory requested", add(requested, by, _KNOWS_HOLDERS), BYTES),
        Query("Memory used", add(used, by, ""), BYTES),
        Query("Cards allocated", add(share, by, _KNOWS_HOLDERS), CARDS),
        Query("Cards in use", add(busy, by, ""), CARDS),
    ]


def summary(scope: str) -> list[Panel]:
    busy = once(of_card("utilization_ratio", scope), "device_uuid")
    unreadable = once(f"1 - gpucollect_device_up{{{scope}}}", "device_uuid")
    return [
        stat(
            "GPU memory",
            "Capacity is physical, so oversubscribed requests can pass it. A card whose figure is "
            "unknown, such as a time-sliced one's request, is left out of that sum. A sum that is "
            "unknown has no tile.",
            12,
            *memory(scope),
        ),
        stat(
            "Cards",
            "Utilization is the mean of the cards that can be read.",
            12,
            Query("Cards", of_nodes("devices", scope)),
            Query("Held", of_nodes("devices_held", scope)),
            Query("Utilization", f"avg({busy})", RATIO),
            Query("Unreadable", total(unreadable)),
        ),
    ]


def cards_and_consumers(scope: str) -> Panel:
    def device(name: str, knowing: str = "") -> str:
        return row(f"gpucollect_device_{name}{{{scope}}}", CARD, knowing)

    place = f"{CARD}, {TENANT}"
    requested, used, _, busy = (query.expression for query in use(scope, place, row))
    return table(
        "Cards and their consumers",
        "A row for each consumer, with its part and then the whole card's figures. A card that "
        "has no consumer has one row.",
        24,
        ("node", "device_uuid", *TENANT_COLUMNS),
        Query("", row(of_tenant("info", scope), place)),
        Query("Requested", requested, BYTES, absent="-"),
        Query("Used", used, BYTES, absent="-"),
        Query("Utilization", busy, RATIO, absent="-"),
        Query("Card capacity", device("capacity_bytes"), BYTES),
        Query("Card requested", device("memory_allocated_bytes", _KNOWS_HOLDERS), BYTES),
        Query("Card used", row(of_card("memory_used_bytes", scope), CARD), BYTES),
        Query("Card utilization", row(of_card("utilization_ratio", scope), CARD), RATIO),
    )


def idle_holders(scope: str, width: int) -> Panel:
    by = f"{WORKLOAD}, hpc_job, {NODE}"

    def held(name: str) -> str:
        idle = "gpucollect_container_idle_duration_seconds > $idle_for"
        return tenants(f"{of_tenant(name, scope)} and {idle}", by, _KNOWS_HOLDERS)

    idle = (
        f"{of_tenant('idle_duration_seconds', scope)} > $idle_for and gpucollect_container_shares"
    )
    return table(
        "Idle holders",
        "They hold a card, and have computed nothing on it for longer than `Idle for`. "
        "The count starts again when their node's agent does.",
        width,
        ("namespace", "pod", "hpc_job", "node"),
        Query("Idle for", row(idle, by, _KNOWS_HOLDERS, "min"), "s"),
        Query("Cards held", held("share_ratio"), CARDS),
        Query("Memory held", held("memory_allocated_bytes"), BYTES),
        by="Idle for",
    )


def listing(title: str, text: str, width: int, labels: str, found: str) -> Panel:
    """Things that are wrong. `labels` are the columns beside the node."""
    query = Query("", f"max by ({NODE}, {labels}) ({found})")
    return table(title, text, width, ("node", *labels.split(", ")), query, empty="None")


def labelled(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression}, "{label}", "{value}", "", "")'


def faults(scope: str, width: int) -> Panel:
    # A series starts at 1, so increase() would miss the first fault.
    hits = f"max_over_time({of_tenant('faults_total', scope)}[$__range])"
    return table(
        "Tenants hit by faults",
        "Tenants that ran in the chosen time, and the faults of their cards since they started.",
        width,
        ("node", "device_uuid", *TENANT_COLUMNS, "fault"),
        Query("Times", f"max by ({CARD}, {TENANT}, fault) ({hits})"),
        empty="None",
    )


def health(scope: str) -> list[Panel]:
    states = {"up": "unreadable", "healthy": "unhealthy"}
    cards = " or ".join(
        labelled(f"gpucollect_device_{name}{{{scope}}} == 0", "problem", state)
        for name, state in states.items()
    )
    last_word = f"last_over_time(gpucollect_exporter_info{{{scope}}}[1d])"
    silent = labelled(
        f"{last_word} and on (job, instance) up == 0", "source", "(cannot be scraped)"
    )
    return [
        listing(
            "Conditions",
            "`gpucollect explain CARD` on the node says what to do about each.",
            12,
            "device_uuid, condition, severity",
            f"gpucollect_device_condition_info{{{scope}}}",
        ),
        faults(scope, 12),
        listing(
            "Unhealthy cards",
            "",
            8,
            "device_uuid, problem",
            f"({cards}) and on (job, instance, {NODE}, vendor) {best(cards)}",
        ),
        listing(
            "Failing sources",
            "The exporter's own page gives the cause. The node `unknown` is the cluster exporter.",
            8,
            "source",
            f"gpucollect_source_up{{{scope}}} == 0 or {silent}",
        ),
        listing(
            "Failing outputs",
            "The exporter's log gives the cause.",
            8,
            "output",
            f"gpucollect_output_up{{{scope}}} == 0",
        ),
    ]


def label_variable(name: str) -> Json:
    """It offers `exported_NAME` if Prometheus has renamed the label, and then opens with that."""
    metric = "gpucollect_node_rank" if name == "node" else "gpucollect_container_info"
    seen = f'count(last_over_time({metric}{{exported_{name}!=""}}[1h]))'
    names = labelled(seen, "name", f"exported_{name}"), labelled("vector(1)", "name", name)
    return variable(
        f"{name}_label",
        f"What Prometheus calls gpucollect's label `{name}`.",
        f"query_result({' or '.join(names)})",
        regex='/name="([^"]+)"/',
        sort=1 if f"exported_{name}" < name else 2,  # Grafana's numbers for A to Z, and Z to A.
    )


def scraping() -> list[Json]:
    """One query cannot name a label in two ways, so `job` offers only those that fit."""
    jobs = f'last_over_time(gpucollect_exporter_info{{{NODE}!="", exported_{NODE}=""}}[1d])'
    others = f'gpucollect_pod_info{{{POD}=""}} or gpucollect_pod_info{{exported_{POD}!=""}}'
    return [
        *map(label_variable, ("node", "namespace", "pod", "container")),
        variable(
            "job",
            "The jobs that scrape gpucollect, and whose labels have the chosen names.",
            f"query_result(count by (job) ({jobs}) unless on (job) ({others}))",
            regex='/job="([^"]+)"/',
            multi=True,
            includeAll=True,
        ),
    ]


def names(name: str, series: str, **options: object) -> Json:
    query = f"label_values({series}, ${name}_label)"
    return variable(name, "", query, refresh=2, multi=True, **options)


_IDLE_FOR = choice(
    "idle_for",
    "How long a holder must have been idle to be listed.",
    "5m",
    **{"any": 0, "5m": 300, "30m": 1800, "2h": 7200, "1d": 86400},
)


def cluster() -> Json:
    busy = once(of_card("utilization_ratio", JOB), "device_uuid")
    in_use = use(JOB, NAMESPACE)[-1]._replace(title=f"{{{{{NAMESPACE}}}}}")
    return dashboard(
        "cluster",
        [*scraping(), _IDLE_FOR],
        *summary(JOB),
        table(
            "Nodes",
            "",
            24,
            ["node"],
            *memory(JOB, NODE),
            Query("Utilization", f"avg by ({NODE}) ({busy})", RATIO),
            Query("Cards", of_nodes("devices", JOB, NODE)),
        ),
        graph("GPU memory over time", "", 12, *memory(JOB)),
        graph(
            "Cards in use by namespace",
            "Two cards at 50 % are 1.",
            12,
            in_use,
            points=_TENANT_POINTS,
        ),
        table("Use by namespace", "", 12, ["namespace"], *use(JOB, NAMESPACE)),
        idle_holders(JOB, 12),
        *health(JOB),
        # The largest table comes last, since Grafana queries only the panels that are in view.
        cards_and_consumers(JOB),
    )


def node() -> Json:
    def by_card(title: str, figure: str, unit: str) -> Panel:
        legend = f"{{{{{NODE}}}}} {{{{device_uuid}}}}"
        return graph(title, "", 12, Query(legend, row(figure, CARD), unit))

    def of_slices(title: str, name: str, unit: str) -> Query:
        figure = f"gpucollect_partition_{name}{{{ON_NODES}}}"
        figure = f'label_replace({figure}, "partition", "$1", "exported_partition", "(.+)")'
        return Query(title, row(figure, f"{CARD}, partition"), unit)

    return dashboard(
        "node",
        [*scraping(), names("node", f"gpucollect_node_rank{{{JOB}}}")],
        *summary(ON_NODES),
        cards_and_consumers(ON_NODES),
        by_card("Utilization", of_card("utilization_ratio", ON_NODES), RATIO),
        by_card("Memory used", of_card("memory_used_bytes", ON_NODES), BYTES),
        by_card("Temperature", f"gpucollect_device_temperature_celsius{{{ON_NODES}}}", "celsius"),
        by_card("Power", f"gpucollect_device_power_watts{{{ON_NODES}}}", "watt"),
        table(
            "Partitions",
            "MIG instances. Utilization is of the instance.",
            24,
            ("node", "device_uuid", "partition"),
            of_slices("Capacity", "memory_total_bytes", BYTES),
            of_slices("Used", "memory_used_bytes", BYTES),
            of_slices("Utilization", "utilization_ratio", RATIO),
        ),
        *health(ON_NODES),
    )


def workload() -> Json:
    def curve(query: Query) -> Panel:
        largest = Query(
            f"{{{{{NAMESPACE}}}}}/{{{{{POD}}}}}", f"topk(20, {query.expression})", query.unit
        )
        text = "The 20 largest pods at each moment."
        return graph(query.title, text, 12, largest, points=_POD_POINTS)

    def so_far(title: str, name: str, per: int) -> Query:
        figure = f"{of_tenant(f'{name}_total', OF_PODS)} / {per}"
        return Query(title, total(once(figure, f"device_uuid, {TENANT}, uid"), WORKLOAD), "short")

    every = {"includeAll": True, "allValue": ".*"}
    place, columns = f"{TENANT}, {CARD}", (*TENANT_COLUMNS, "node", "device_uuid")
    methods = "memory_method", "utilization_method"
    _, used, _, busy = use(OF_PODS, WORKLOAD)
    return dashboard(
        "workload",
        [
            *scraping(),
            names("namespace", of_tenant("info", JOB), **every),
            names("pod", of_tenant("info", f'{JOB}, {NAMESPACE}=~"$namespace"'), **every),
            _IDLE_FOR,
        ],
        stat("Held and used", "Two cards at 50 % are 1 in use.", 24, *use(OF_PODS)),
        table("Containers", "", 24, columns, *use(OF_PODS, place, row)),
        curve(busy),
        curve(used),
        table(
            "Account so far",
            "Card-hours and energy since the pod started, or since its node's agent last did. "
            "`gpucollect report` gives them for any period.",
            14,
            ("namespace", "pod"),
            *(
                so_far(f"Hours {word}", f"{word}_seconds", 3600)
                for word in ("held", "busy", "idle", "unknown")
            ),
            so_far("kWh", "energy_joules", 3_600_000),
        ),
        idle_holders(OF_PODS, 10),
        table(
            "How we know",
            "`proportional` is an estimate. `fallback` means that the card could not be read.",
            14,
            (*columns, *methods),
            Query("", row(of_tenant("info", OF_PODS), ", ".join((place, *methods)))),
        ),
        faults(OF_PODS, 10),
    )


def account() -> Json:
    """Curves only: increase() cannot give exact totals, so those are left to `report`."""

    def rate(name: str, by: str = "", knowing: str = "") -> str:
        figure = f"rate(gpucollect_{name}_total{{{JOB}}}[$__rate_interval])"
        own = f"device_uuid, {TENANT}, uid" if name.startswith("container") else "device_uuid"
        return total(once(figure, own, knowing), by)

    def curves(title: str, text: str, *queries: Query) -> Panel:
        return graph(title, text, 12, *queries, points=_TENANT_POINTS, step="1m")

    def by_namespace(title: str, text: str, name: str, unit: str, knowing: str) -> Panel:
        figure = rate(f"container_{name}", NAMESPACE, knowing)
        return curves(title, text, Query(f"{{{{{NAMESPACE}}}}}", figure, unit))

    return dashboard(
        "account",
        scraping(),
        curves(
            "Where the cards' time goes",
            "In cards. The three add up to all cards. For card-hours and cost, run "
            "`gpucollect report`.",
            Query("Held", rate("container_held_seconds"), CARDS),
            Query("Unheld", rate("device_unheld_seconds"), CARDS),
            Query("Holders unknown", rate("device_unknown_seconds"), CARDS),
        ),
        by_namespace("Cards held", "", "held_seconds", CARDS, _KNOWS_HOLDERS),
        by_namespace(
            "Cards held but idle",
            "Their use was known to be 0. Light use is not counted.",
            "idle_seconds",
            CARDS,
            _KNOWS_HOLDERS,
        ),
        by_namespace("Power", "On a shared card, an estimate.", "energy_joules", "watt", ""),
        refresh="15m",
    )


def all_pages() -> list[Json]:
    return [cluster(), node(), workload(), account()]
