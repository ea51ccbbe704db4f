"""The three dashboards. `make reference` writes them to deploy/grafana and into the chart."""

from grafana import Json, Panel, Query, dashboard, graph, stat, table, variable
from promql import (
    CARD,
    NODE,
    POD,
    TENANT,
    Scope,
    Select,
    cards_held,
    holders,
    memory_used,
    once,
    series,
    unscraped,
    utilization,
)

BYTES, RATIO = "bytes", "percentunit"
PARTITION = (*CARD, "partition")
_IDLE_MINUTES = 30


def _real_cards(select: Select) -> str:
    """An ID that nothing reads, beside cards that are read, is a scheduler's name for one."""
    listed, read = select("device_info"), select("device_up")
    on_node = "job, instance, node, exported_node, vendor"
    unread = f"{listed} unless on ({on_node}) {read}"
    return f"({listed} and on ({on_node}, device_uuid) {read} or {unread})"


class Figures:
    """Each is one series for a card, or for a tenant on a card."""

    def __init__(self, *variables: str) -> None:
        self.of = of = Scope(variables).figure
        self.listed = of("device_info", CARD)
        self.cards = of(_real_cards, CARD)

        def of_instances(ending: str) -> str:
            """With MIG on, an unprivileged agent gets their memory but not the card's."""
            return total(of(f"partition_{ending}", PARTITION), *CARD)

        sizes = [of(f"device_memory_{word}_bytes", CARD) for word in ("total", "allocatable")]
        size = f"{' or '.join(sizes)} or {of_instances('memory_total_bytes')}"
        self.capacity = f"(({size}) and {self.cards})"
        self.held = f"({of('device_tenants', CARD)} > bool 0)"
        self.requested = of("device_memory_allocated_bytes", CARD)
        self.used = (
            f"({of('device_memory_used_bytes', CARD)} or {of_instances('memory_used_bytes')})"
        )
        # With MIG on, only the instances have a utilization.
        slices = " * ".join(
            of(f"partition_{w}_ratio", PARTITION) for w in ("utilization", "compute")
        )
        self.busy = f"({of('device_utilization_ratio', CARD)} or {total(slices, *CARD)})"
        self.tenants = of("container_info", TENANT)
        self.tenant_requested = of("container_memory_allocated_bytes", TENANT)
        compute = of("container_compute_allocated_ratio", TENANT)
        self.tenant_entitled = cards_held(compute, self.tenant_requested)
        self.tenant_used = of(memory_used, TENANT)
        self.tenant_busy = of(utilization, TENANT)

    def memory(self, *labels: str) -> list[Query]:
        # The free cards alone add up to 0, which must not pass for an idle node or cluster.
        unnamed = self.of("source_unreadable_allocations", NODE)
        sizeless = total(f"{self.held} > 0 unless {self.requested} or {unnamed} > 0", *labels)
        requested = total(self.requested, *labels)
        return [
            Query("Capacity", total(self.capacity, *labels), BYTES),
            Query("Requested", f"{requested} > 0 or {requested} unless {sizeless}", BYTES),
            Query("Used", total(self.used, *labels), BYTES),
        ]

    def use(self, *labels: str) -> list[Query]:
        return [
            Query("Memory requested", total(self.tenant_requested, *labels), BYTES),
            Query("Memory used", total(self.tenant_used, *labels), BYTES),
            Query("Cards allocated", total(self.tenant_entitled, *labels), "short"),
            Query("Cards in use", total(self.tenant_busy, *labels), "short"),
        ]


def total(expression: str, *labels: str) -> str:
    return f"sum by ({', '.join(labels)}) ({expression})" if labels else f"sum({expression})"


def labelled(expression: str, label: str, value: str) -> str:
    return f'label_replace({expression}, "{label}", "{value}", "", "")'


def summary(f: Figures) -> list[Panel]:
    unreadable = f"1 - {f.of('device_up', CARD)}"
    return [
        stat(
            "GPU memory",
            "Capacity is physical, so oversubscribed requests can pass it. A card whose figure is "
            "unknown, such as a time-sliced one's request, is left out of that sum. A sum that is "
            "unknown has no tile.",
            12,
            *f.memory(),
        ),
        stat(
            "Cards",
            "Utilization is the mean of the cards that can be read.",
            12,
            Query("Cards", total(f.cards)),
            Query("Held", total(f.held)),
            Query("Utilization", f"avg({f.busy})", RATIO),
            Query("Unreadable", total(unreadable)),
        ),
    ]


def cards_and_consumers(f: Figures) -> Panel:
    labels = ("order", *CARD, "consumer")

    def rows(of_card: str, of_tenant: str | None) -> str:
        found = labelled(of_card, "consumer", "(the card)")
        if of_tenant:
            parts = '"namespace", "pod", "container", "hpc_job"'
            joined = f'label_join({of_tenant}, "consumer", "/", {parts})'
            found += f' or label_replace({joined}, "consumer", "$1", "consumer", "/*(.*?)/*")'
        return total(
            f'label_join({found}, "order", " ", "node", "device_uuid", "consumer")', *labels
        )

    return table(
        "Cards and their consumers",
        "Each card's own figures, then each consumer's part of them.",
        24,
        labels,
        Query("Capacity", rows(f.capacity, None), BYTES, absent="-"),
        Query("Requested", rows(f.requested, f.tenant_requested), BYTES),
        Query("Used", rows(f.used, f.tenant_used), BYTES),
        Query("Utilization", rows(f.busy, f.tenant_busy), RATIO),
        Query("", rows(f.listed, f.tenants)),
    )


def idle_holders(f: Figures, width: int) -> Panel:
    window, labels = f"{_IDLE_MINUTES}m", (*POD, "hpc_job", *NODE)

    def peak(name: str, *matchers: str) -> str:
        """Over every series of the tenant, since a restarted agent's are new ones."""
        return f.of(lambda select: f"max_over_time({select(name, *matchers)}[{window}])", TENANT)

    failed = peak("container_info", 'utilization_method="fallback"')
    now = f"{f.tenant_busy} and {f.of(holders, TENANT)}"
    found = f"({peak('container_utilization_ratio')} == 0 and {now} unless {failed})"
    # Before its first whole minute a holder has no count, and its utilization gives the 0.
    read = f.of("container_utilization_ratio", TENANT)
    minutes = f"clamp_max(count_over_time({read}[{window}:1m]), {_IDLE_MINUTES}) or {read}"
    return table(
        "Idle holders",
        f"They hold a card, and no reading in the last {_IDLE_MINUTES} minutes shows any compute. "
        "`Minutes idle` counts those that have a reading: a pod with few may still be starting.",
        width,
        labels,
        Query("Devices", f"count by ({', '.join(labels)}) ({found})"),
        Query("Memory held", total(f"{f.tenant_requested} and {found}", *labels), BYTES),
        Query("Minutes idle", f"min by ({', '.join(labels)}) (({minutes}) and {found})"),
    )


def problems(f: Figures) -> list[Panel]:
    states = {"up": "unreadable", "healthy": "unhealthy"}
    cards = (labelled(f"{f.of(f'device_{n}', CARD)} == 0", "problem", s) for n, s in states.items())
    silent = labelled(f.of(unscraped, NODE), "source", "(cannot be scraped)")
    sources = f"{f.of('source_up', (*NODE, 'source'))} == 0 or {silent}"
    return [
        table(
            "Unhealthy cards",
            "",
            12,
            (*CARD, "problem"),
            Query("", " or ".join(cards)),
            empty="None",
        ),
        table(
            "Failing sources",
            "The exporter's own page gives the cause. The node `unknown` is the cluster exporter.",
            12,
            (*NODE, "source"),
            Query("", sources),
            empty="None",
        ),
    ]


def cluster() -> Json:
    f = Figures()
    by_namespace = Query("{{namespace}}", total(f.tenant_busy, "namespace"), "short")
    return dashboard(
        "cluster",
        [],
        *summary(f),
        table(
            "Nodes",
            "",
            24,
            NODE,
            *f.memory(*NODE),
            Query("Utilization", f"avg by (node) ({f.busy})", RATIO),
            Query("Cards", total(f.cards, *NODE)),
        ),
        cards_and_consumers(f),
        graph("GPU memory over time", "", 12, *f.memory()),
        graph("Cards in use by namespace", "Two cards at 50 % are 1.", 12, by_namespace),
        table("Use by namespace", "", 12, ("namespace",), *f.use("namespace")),
        idle_holders(f, 12),
        *problems(f),
    )


def node() -> Json:
    f = Figures("node")

    def by_card(title: str, figure: str, unit: str) -> Panel:
        return graph(title, "", 12, Query("{{node}} {{device_uuid}}", figure, unit))

    def of_slices(title: str, ending: str, unit: str) -> Query:
        return Query(title, f.of(f"partition_{ending}", PARTITION), unit)

    return dashboard(
        "node",
        [variable("node", once(series("device_info"), NODE))],
        *summary(f),
        cards_and_consumers(f),
        by_card("Utilization", f.busy, RATIO),
        by_card("Memory used", f.used, BYTES),
        by_card("Temperature", f.of("device_temperature_celsius", CARD), "celsius"),
        by_card("Power", f.of("device_power_watts", CARD), "watt"),
        table(
            "Partitions",
            "MIG instances. Utilization is of the instance.",
            24,
            PARTITION,
            of_slices("Capacity", "memory_total_bytes", BYTES),
            of_slices("Used", "memory_used_bytes", BYTES),
            of_slices("Utilization", "utilization_ratio", RATIO),
        ),
        *problems(f),
    )


def workload() -> Json:
    f = Figures(*POD)
    place = (*POD, "container", *CARD)
    methods = (*place, "memory_method", "utilization_method")
    name = "{{namespace}}/{{pod}}"
    return dashboard(
        "workload",
        [
            variable("namespace", once(series("container_info"), POD)),
            variable("pod", Scope(["namespace"]).figure("container_info", POD)),
        ],
        stat("Held and used", "Two cards at 50 % are 1 in use.", 24, *f.use()),
        table("Containers", "", 24, place, *f.use(*place)),
        graph("Cards in use", "", 12, Query(name, total(f.tenant_busy, *POD), "short")),
        graph("Memory used", "", 12, Query(name, total(f.tenant_used, *POD), BYTES)),
        table(
            "How we know",
            "`proportional` is an estimate. `fallback` means that the card could not be read.",
            14,
            methods,
            Query("", f.of("container_info", methods)),
        ),
        idle_holders(f, 10),
    )


def all_pages() -> list[Json]:
    return [cluster(), node(), workload()]
