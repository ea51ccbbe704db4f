"""The alerts and recording rules. `make reference` writes them to deploy/prometheus."""

from typing import Any

from promql import (
    CARD,
    NODE,
    POD,
    TENANT,
    Scope,
    cards_held,
    copied,
    holders,
    memory_used,
    once,
    series,
    unscraped,
    utilization,
)

_SERIOUS_XIDS = "48|62|64|74|79|95|119|120"
_SMALLEST_CONTEXT = 128 << 20
"""An MPS server, which holds no card, keeps less than this on each; a CUDA program takes more."""
_CARD = "Card {{ $labels.device_uuid }} on {{ $labels.node }}"
_WORKLOAD = (*NODE, *POD, "hpc_job")
_WHO = (
    "{{ if $labels.pod }}Pod {{ $labels.namespace }}/{{ $labels.pod }}"
    "{{ else if $labels.hpc_job }}Job {{ $labels.hpc_job }}"
    "{{ else }}A container outside any pod{{ end }} on {{ $labels.node }}"
)

_FALLING_BACK = (
    series("container_info", 'utilization_method="fallback"')
    + " or "
    + series("container_info", 'memory_method="fallback"')
)
_DOWN = f"{series('source_up')} == 0"
# A vendor's source is named after the vendor, but for dcgm.
_VENDORS_DOWN = 'label_replace({}, "vendor", "nvidia", "source", "dcgm")'.format(
    copied(_DOWN, "source", "vendor")
)
_of = Scope().figure


def _unless_its_source_is_down(cards: str) -> str:
    """One alert for the source says more than one for each card."""
    cut_off = series("source_up", 'source="agents"') + " == 0"
    heard = f"{cards} unless on (job, instance) ({cut_off})"
    own = once(f"{heard} unless on (job, instance, vendor) {_VENDORS_DOWN}", (*CARD, "vendor"))
    return f"{own} unless on (node, vendor) {once(_VENDORS_DOWN, (*NODE, 'vendor'))}"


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


def _health_alerts() -> list[dict[str, Any]]:
    ascend = series("source_up", 'source="ascend"')
    covered = f"{ascend} and on (job, instance) ({_FALLING_BACK})"
    # A card that only an allocation names comes and goes with its holders.
    seen = f"max_over_time({series('device_up')}[1h]) == 1"
    ours = (f'up{{{label}=~".*gpucollect.*"}} == 0' for label in ("job", "app_kubernetes_io_name"))
    agents = series("exporter_info", 'mode="node"')
    watched = once(f"{series('exporter_info')} or {series('device_info')}", NODE)
    xids = series("nvidia_xid_last_seen_timestamp_seconds", f'xid=~"{_SERIOUS_XIDS}"')
    ecc = series("nvidia_ecc_errors_total", 'type="uncorrected"', 'scope="volatile"')
    hot = series("nvidia_throttle_active", 'reason=~"sw_thermal|hw_thermal"')
    return [
        _alert(
            "ExporterDown",
            f"up == 0 and on (job, instance) {unscraped(series)} or {' or '.join(ours)}",
            "10m",
            "warning",
            "gpucollect at {{ $labels.instance }} cannot be scraped.",
            "Check that its pod or service runs, and read its log.",
        ),
        _alert(
            "SourceDown",
            once(f"({_DOWN}) unless ({covered})", (*NODE, "source")),
            "5m",
            "warning",
            "Source {{ $labels.source }} is down on {{ $labels.node }}.",
            "The exporter's page at / gives the cause, and `gpucollect explain` the usual fix.",
        ),
        _alert(
            "NoCards",
            once(f"{agents} unless on (job, instance) ({series('device_up')} or {_DOWN})", NODE),
            "15m",
            "warning",
            "The agent on {{ $labels.node }} reads no cards.",
            "`gpucollect plugins` says why. In a container, the driver's library is often missing.",
        ),
        _alert(
            "CardUnreadable",
            f"({_unless_its_source_is_down(series('device_up'))}) == 0 "
            f"unless on (node, vendor) {once(_FALLING_BACK, (*NODE, 'vendor'))}",
            "5m",
            "warning",
            f"{_CARD} cannot be read.",
            "Run `gpucollect explain CARD`, and read the kernel's log. A lost card needs a reset.",
        ),
        _alert(
            "CardUnhealthy",
            once(f"({series('device_healthy')} == 0) unless ({series('device_up')} == 0)", CARD),
            "5m",
            "warning",
            f"{_CARD} is unhealthy, says its driver or scheduler.",
            "Drain the node. The vendor's metrics give the advised action or the error code.",
        ),
        _alert(
            "CardVanished",
            f"{_unless_its_source_is_down(seen)} unless on (node, device_uuid) "
            f"{once(series('device_info'), CARD)} and on (node) {watched}",
            "5m",
            "critical",
            f"{_CARD} is no longer reported, though its node is.",
            "Unless it was taken out, look for it with lspci. The alert ends after an hour.",
        ),
        _alert(
            "SeriousXid",
            once(f"time() - {xids} < 3600", (*CARD, "xid")),
            "0m",
            "critical",
            f"{_CARD} reported XID {{{{ $labels.xid }}}} in the last hour.",
            "Drain the node, stop its agent, and reset the card. If it recurs, replace it.",
        ),
        _alert(
            "UncorrectableEcc",
            once(f"{ecc} > 0", CARD),
            "0m",
            "critical",
            f"{_CARD} has had uncorrectable memory errors since its driver was loaded.",
            "Results may be wrong. Drain the node, stop its agent, and reset the card.",
        ),
        _alert(
            "ThermalThrottling",
            once(f"avg_over_time({hot}[5m]) > 0.5", CARD),
            "10m",
            "warning",
            f"{_CARD} is slowed down by heat.",
            "Check fans, airflow and inlet temperature, and whether its neighbours are as hot.",
        ),
    ]


def _use_alerts() -> list[dict[str, Any]]:
    def fullness(subject: str) -> str:
        return " / ".join(series(f"{subject}_memory_{word}_bytes") for word in ("used", "total"))

    held, used, busy = (_of(figure, TENANT) for figure in (holders, memory_used, utilization))
    workload = ", ".join(_WORKLOAD)
    schedulers = series("source_up", 'source=~"kubernetes|kubelet"')
    return [
        _alert(
            "MemoryNearlyFull",
            once(f"({fullness('device')} or {fullness('partition')}) > 0.95", (*CARD, "partition")),
            "15m",
            "info",
            f"{_CARD} has used over 95 % of its memory, or of a partition's.",
            "`gpucollect top` shows by whom. Servers that fill memory on purpose can be silenced.",
        ),
        _alert(
            "HeldButIdle",
            f"max by ({workload}) ({busy} and {held}) == 0 "
            f"unless on ({workload}) ({held} unless {busy})",
            "1h",
            "info",
            f"{_WHO} holds an accelerator and has computed nothing for an hour.",
            "Ask its owner to release it. `gpucollect pods --idle` lists the largest.",
        ),
        _alert(
            "UsedButNotHeld",
            f"max by ({workload}, device_uuid) ({used} > {_SMALLEST_CONTEXT} "
            f"unless on ({workload}, device_uuid) {held}) "
            f"and on (node, device_uuid) {_of('device_tenants', CARD)} "
            f"unless on (node) {once(f'{schedulers} == 0', NODE)}",
            "15m",
            "warning",
            f"{_WHO} uses card {{{{ $labels.device_uuid }}}}, which it was not given.",
            "Look for a privileged container or NVIDIA_VISIBLE_DEVICES=all in its image.",
        ),
        _alert(
            "FiguresInFallback",
            f"count by (node) ({once(_FALLING_BACK, TENANT)})",
            "5m",
            "warning",
            "Tenants on {{ $labels.node }} read 0 because their chips cannot be read.",
            "Check npu-exporter on that node. Until it is back, those zeros are not idleness.",
        ),
    ]


def _card_hours() -> list[dict[str, Any]]:
    compute = _of("container_compute_allocated_ratio", TENANT)
    held = cards_held(compute, _of("container_memory_allocated_bytes", TENANT))
    busy = _of(utilization, TENANT)
    cards = {"allocated": held, "used": busy, "idle": f"clamp_min({held} - {busy}, 0)"}
    now = {
        f"namespace:gpucollect_cards_{w}:sum": f"sum by (namespace) ({e})" for w, e in cards.items()
    }
    # The range holds 60 samples whether or not Prometheus counts its left end.
    hourly = {
        f"namespace:gpucollect_card_hours_{word}:1h": f"sum_over_time({name}[59m30s]) / 60"
        for word, name in zip(cards, now, strict=True)
    }
    return [{"record": name, "expr": expression} for name, expression in (now | hourly).items()]


def groups() -> list[dict[str, Any]]:
    return [
        {"name": "gpucollect-health", "rules": _health_alerts()},
        {"name": "gpucollect-use", "rules": _use_alerts()},
        {"name": "gpucollect-card-hours", "interval": "1m", "rules": _card_hours()},
    ]
