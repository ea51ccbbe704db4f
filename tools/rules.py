"""The alerts and recording rules. `make reference` writes them to deploy/prometheus.

Rules have no variables, so each takes our labels back from `exported_*` by itself. It does so
last, when few series are left.
"""

from typing import Any

_SERIOUS_XIDS = "48|62|64|74|79|95|119|120"
_SMALLEST_CONTEXT = 128 << 20
"""An MPS server, which holds no card, keeps less than this on each; a CUDA program takes more."""
_CARD = "Card {{ $labels.device_uuid }} on {{ $labels.node }}"
_WHO = (
    "{{ if $labels.user }}User {{ $labels.user }}"
    "{{ else if $labels.pod }}Pod {{ $labels.namespace }}/{{ $labels.pod }}"
    "{{ else if $labels.hpc_job }}Job {{ $labels.hpc_job }}"
    "{{ else }}A container outside any pod{{ end }} on {{ $labels.node }}"
)
_SAME_TARGET = "on (job, instance)"
_SAME_NODE = "job, instance, node, exported_node"
_FALLING_BACK = (
    '(gpucollect_container_info{utilization_method="fallback"} '
    'or gpucollect_container_info{memory_method="fallback"})'
)

# Steps on the way to the other rules. While all is well they have few series, or none.
_VENDOR_DOWN = "gpucollect:source_down"
_OUTRANKED = "gpucollect:outranked"
_OUTRANKED_ON_HOLDERS = "gpucollect:outranked_on_holders"
_FALLBACK = "gpucollect:fallback"
_IDLE = "gpucollect:held_but_idle"
_NOT_HELD = "gpucollect:used_but_not_held"


def _copied(expression: str, source: str, target: str) -> str:
    return f'label_replace({expression}, "{target}", "$1", "{source}", "(.+)")'


def _restored(expression: str, *labels: str) -> str:
    for name in labels:
        expression = _copied(expression, f"exported_{name}", name)
    return expression


def _by(labels: str, expression: str) -> str:
    """One series for each value of `labels`, however many targets report it."""
    renamed = (n for n in labels.split(", ") if n in ("node", "namespace", "pod", "partition"))
    return f"max by ({labels}) ({_restored(expression, *renamed)})"


def _unnamed(expression: str, *labels: str) -> str:
    """A tenant that goes by its container's ID or its pod's UID was given the exporter's labels."""
    for name in labels:
        expression = (
            f'label_replace({expression}, "{name}", "", "exported_container", "[0-9a-f]{{12}}")'
        )
    return f'label_replace({expression}, "namespace", "", "exported_pod", "[0-9a-f-]{{32,36}}")'


def _unless_its_source_is_down(cards: str) -> str:
    """One alert for the source says more than one for each card."""
    cut_off = f'{_SAME_TARGET} gpucollect_source_up{{source="agents"}} == 0'
    heard = f"{cards} unless {cut_off} unless on (job, instance, vendor) {_VENDOR_DOWN}"
    return f"{_by('node, vendor, device_uuid', heard)} unless on (node, vendor) {_VENDOR_DOWN}"


def _record(name: str, expression: str) -> dict[str, Any]:
    return {"record": name, "expr": expression}


def _alert(
    name: str, expression: str, lasting: str, severity: str, summary: str, runbook: str
) -> dict[str, Any]:
    return {
        "alert": f"Gpucollect{name}",
        "expr": expression,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "runbook": runbook},
    }


def _conditions(severity: str, narrower: str) -> str:
    """A card for which one of the `narrower` alerts fires needs no second page."""
    found = f'gpucollect_device_condition_info{{severity="{severity}"}}'
    paged = f'ALERTS{{alertname=~"{narrower}", alertstate="firing"}}'
    return f"{_by('node, device_uuid, condition', found)} unless on (node, device_uuid) {paged}"


def _health_alerts() -> list[dict[str, Any]]:
    down = "gpucollect_source_up == 0"
    # A vendor's source is named after the vendor, perhaps with `gpu` after it, but for dcgm.
    named = f'label_replace({down}, "vendor", "$1", "source", "(.+?)(-?gpu)?")'
    vendors = f'label_replace({named}, "vendor", "nvidia", "source", "dcgm")'
    covered = f'gpucollect_source_up{{source="ascend"}} and {_SAME_TARGET} {_FALLING_BACK}'
    # A card that only an allocation names comes and goes with its holders.
    vanished = (
        "max_over_time(gpucollect_device_up[1h]) == 1 "
        "unless on (node, exported_node, device_uuid) gpucollect_device_info "
        "and on (node, exported_node) (gpucollect_exporter_info or gpucollect_node_rank)"
    )
    agents = 'gpucollect_exporter_info{mode="node"}'
    ours = (f'up{{{label}=~".*gpucollect.*"}} == 0' for label in ("job", "app_kubernetes_io_name"))
    xids = f'gpucollect_nvidia_xid_last_seen_timestamp_seconds{{xid=~"{_SERIOUS_XIDS}"}}'
    ecc = 'gpucollect_nvidia_ecc_errors_total{type="uncorrected", scope="volatile"}'
    hot = 'gpucollect_nvidia_throttle_active{reason=~"sw_thermal|hw_thermal"}'
    return [
        _record(_VENDOR_DOWN, _by("job, instance, node, vendor", vendors)),
        _alert(
            "ExporterDown",
            f"up == 0 and {_SAME_TARGET} last_over_time(gpucollect_exporter_info[1d]) "
            f"or {' or '.join(ours)}",
            "10m",
            "warning",
            "gpucollect at {{ $labels.instance }} cannot be scraped.",
            "Check that its pod or service runs, and read its log.",
        ),
        _alert(
            "SourceDown",
            _by("node, source", f"{down} unless ({covered})"),
            "5m",
            "warning",
            "Source {{ $labels.source }} is down on {{ $labels.node }}.",
            "The exporter's page at / gives the cause, and `gpucollect explain` the usual fix.",
        ),
        _alert(
            "NoCards",
            _by("node", f"{agents} unless {_SAME_TARGET} (gpucollect_device_up or {down})"),
            "15m",
            "warning",
            "The agent on {{ $labels.node }} reads no cards.",
            "`gpucollect plugins` says why. In a container, the driver's library is often missing.",
        ),
        _alert(
            "CardUnreadable",
            f"({_unless_its_source_is_down('gpucollect_device_up')}) == 0 "
            f"unless on (node, vendor) {_restored(_FALLING_BACK, 'node')}",
            "5m",
            "warning",
            f"{_CARD} cannot be read.",
            "Run `gpucollect explain CARD`, and read the kernel's log. A lost card needs a reset.",
        ),
        _alert(
            "CardUnhealthy",
            _by(
                "node, device_uuid",
                "gpucollect_device_healthy == 0 unless gpucollect_device_up == 0",
            ),
            "5m",
            "warning",
            f"{_CARD} is unhealthy, says its driver or scheduler.",
            "Drain the node. The vendor's metrics give the advised action or the error code.",
        ),
        _alert(
            "CardVanished",
            _unless_its_source_is_down(vanished),
            "5m",
            "critical",
            f"{_CARD} is no longer reported, though its node is.",
            "Unless it was taken out, look for it with lspci. The alert ends after an hour.",
        ),
        _alert(
            "SeriousXid",
            _by("node, device_uuid, xid", f"time() - {xids} < 3600"),
            "0m",
            "critical",
            f"{_CARD} reported XID {{{{ $labels.xid }}}} in the last hour.",
            "Drain the node, stop its agent, and reset the card. If it recurs, replace it.",
        ),
        _alert(
            "UncorrectableEcc",
            _by("node, device_uuid", f"{ecc} > 0"),
            "0m",
            "critical",
            f"{_CARD} has had uncorrectable memory errors since its driver was loaded.",
            "Results may be wrong. Drain the node, stop its agent, and reset the card.",
        ),
        _alert(
            "ThermalThrottling",
            _by("node, device_uuid", f"avg_over_time({hot}[5m]) > 0.5"),
            "10m",
            "warning",
            f"{_CARD} is slowed down by heat.",
            "Check fans, airflow and inlet temperature, and whether its neighbours are as hot.",
        ),
        _alert(
            "CardFailing",
            _conditions("critical", "GpucollectSeriousXid|GpucollectUncorrectableEcc"),
            "0m",
            "critical",
            f"{_CARD} has the condition {{{{ $labels.condition }}}}, which puts work at risk.",
            "`gpucollect explain CARD --exporter URL`, with that node's agent, says what to do.",
        ),
        _alert(
            "CardDegraded",
            _conditions("warning", "GpucollectThermalThrottling"),
            "15m",
            "warning",
            f"{_CARD} has had the condition {{{{ $labels.condition }}}} for 15 minutes.",
            "`gpucollect explain CARD --exporter URL`, with that node's agent, says what to do.",
        ),
        _alert(
            "OutputDown",
            _by("node, output", "gpucollect_output_up == 0"),
            "10m",
            "warning",
            "Output {{ $labels.output }} is failing on {{ $labels.node }}.",
            "The exporter's log gives the cause. Its /metrics are not affected.",
        ),
    ]


def _use_alerts() -> list[dict[str, Any]]:
    def fullness(subject: str) -> str:
        return " / ".join(f"gpucollect_{subject}_memory_{word}_bytes" for word in ("used", "total"))

    within_a_pod = "container, exported_container, partition, exported_partition"
    # Where a holder's use is not known, its count of shares stands in, and that is never 0.
    busy = (
        f"gpucollect_container_utilization_ratio and ignoring ({within_a_pod}) "
        "gpucollect_container_shares "
        "unless ignoring (memory_method, utilization_method, container_name) "
        'gpucollect_container_info{utilization_method="fallback"} or gpucollect_container_shares'
    )
    not_held = (
        f"gpucollect_container_memory_used_bytes > {_SMALLEST_CONTEXT} "
        f"unless ignoring ({within_a_pod}) gpucollect_container_shares "
        f'unless ignoring (hpc_job, {within_a_pod}) gpucollect_container_shares{{hpc_job=""}} '
        f"and on ({_SAME_NODE}, device_uuid) gpucollect_device_tenants "
        f'unless {_SAME_TARGET} gpucollect_source_up{{source=~"kubernetes|kubelet"}} == 0'
    )
    copies = (
        f'{_OUTRANKED_ON_HOLDERS} and {_SAME_TARGET} gpucollect_exporter_info{{mode="cluster"}}'
    )
    return [
        _record(_IDLE, f"max without (vendor, device_uuid, {within_a_pod}) ({busy}) == 0"),
        _record(_NOT_HELD, not_held),
        _alert(
            "MemoryNearlyFull",
            _by(
                "node, device_uuid, partition",
                f"({fullness('device')} or {fullness('partition')}) > 0.95",
            ),
            "15m",
            "info",
            f"{_CARD} has used over 95 % of its memory, or of a partition's.",
            "`gpucollect top` shows by whom. Servers that fill memory on purpose can be silenced.",
        ),
        _alert(
            "HeldButIdle",
            # A copy that lags would read 0 whenever the first does not.
            _by("node, namespace, pod, hpc_job", f"{_IDLE} unless on ({_SAME_NODE}) ({copies})"),
            "1h",
            "info",
            f"{_WHO} holds an accelerator and has computed nothing for an hour.",
            "Ask its owner to release it. `gpucollect pods --idle` lists the largest.",
        ),
        _alert(
            "UsedButNotHeld",
            _by(
                "node, namespace, pod, hpc_job, user, device_uuid",
                _unnamed(_NOT_HELD, "namespace", "pod"),
            ),
            "15m",
            "warning",
            f"{_WHO} uses card {{{{ $labels.device_uuid }}}}, which it was not given.",
            "Look for a privileged container or NVIDIA_VISIBLE_DEVICES=all in its image.",
        ),
        _alert(
            "FiguresInFallback",
            _by("node", f"count by ({_SAME_NODE}) ({_FALLING_BACK})"),
            "5m",
            "warning",
            "Tenants on {{ $labels.node }} read 0 because their chips cannot be read.",
            "Check npu-exporter on that node. Until it is back, those zeros are not idleness.",
        ),
    ]


def _card_hours() -> list[dict[str, Any]]:
    def outranked(ranks: str) -> str:
        """All targets but one for each node and vendor. `of` is the node under either name."""
        placed = _copied(_copied(ranks, "node", "of"), "exported_node", "of")
        return f"{ranks} unless ignoring (of) topk by (of, vendor, device_uuid) (1, {placed})"

    def by_namespace(figure: str, others: str) -> str:
        once = f"{figure} unless on ({_SAME_NODE}, vendor) {others}"
        return f"sum by (namespace) ({_restored(_unnamed(once, 'namespace'), 'namespace')})"

    steps = {
        _OUTRANKED: outranked("gpucollect_node_rank"),
        _OUTRANKED_ON_HOLDERS: outranked("(gpucollect_node_rank and gpucollect_node_devices_held)"),
        _FALLBACK: "max without (memory_method, utilization_method, container_name) "
        '(gpucollect_container_info{utilization_method="fallback"})',
    }
    held, busy = "gpucollect_container_share_ratio", "gpucollect_container_utilization_ratio"
    cards = {
        "allocated": by_namespace(held, _OUTRANKED_ON_HOLDERS),
        "used": by_namespace(f"{busy} unless {_FALLBACK}", _OUTRANKED),
        "idle": by_namespace(
            f"clamp_min({held} - {busy}, 0) unless {_FALLBACK}", _OUTRANKED_ON_HOLDERS
        ),
    }
    now = {f"namespace:gpucollect_cards_{word}:sum": e for word, e in cards.items()}
    # The range holds 60 samples whether or not Prometheus counts its left end.
    hourly = {
        f"namespace:gpucollect_card_hours_{word}:1h": f"sum_over_time({name}[59m30s]) / 60"
        for word, name in zip(cards, now, strict=True)
    }
    return [_record(*pair) for pair in (steps | now | hourly).items()]


def groups() -> list[dict[str, Any]]:
    return [
        {"name": "gpucollect-health", "rules": _health_alerts()},
        {"name": "gpucollect-use", "rules": _use_alerts()},
        {"name": "gpucollect-card-hours", "interval": "1m", "rules": _card_hours()},
    ]
