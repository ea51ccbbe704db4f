# `make reference` writes this file from tools/rules.py.
groups:
- name: gpucollect-health
  rules:
  - record: gpucollect:source_down
    expr: max by (job, instance, node, vendor) (label_replace(label_replace(label_replace(gpucollect_source_up
      == 0, "vendor", "$1", "source", "(.+?)(-?gpu)?"), "vendor", "nvidia", "source", "dcgm"), "node",
      "$1", "exported_node", "(.+)"))
  - alert: GpucollectExporterDown
    expr: up == 0 and on (job, instance) last_over_time(gpucollect_exporter_info[1d]) or up{job=~".*gpucollect.*"}
      == 0 or up{app_kubernetes_io_name=~".*gpucollect.*"} == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: gpucollect at {{ $labels.instance }} cannot be scraped.
      runbook: Check that its pod or service runs, and read its log.
  - alert: GpucollectSourceDown
    expr: max by (node, source) (label_replace(gpucollect_source_up == 0 unless (gpucollect_source_up{source="ascend"}
      and on (job, instance) (gpucollect_container_info{utilization_method="fallback"} or gpucollect_container_info{memory_method="fallback"})),
      "node", "$1", "exported_node", "(.+)"))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Source {{ $labels.source }} is down on {{ $labels.node }}.
      runbook: The exporter's page at / gives the cause, and `gpucollect explain` the usual fix.
  - alert: GpucollectNoCards
    expr: max by (node) (label_replace(gpucollect_exporter_info{mode="node"} unless on (job, instance)
      (gpucollect_device_up or gpucollect_source_up == 0), "node", "$1", "exported_node", "(.+)"))
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: The agent on {{ $labels.node }} reads no cards.
      runbook: '`gpucollect plugins` says why. In a container, the driver''s library is often missing.'
  - alert: GpucollectCardUnreadable
    expr: (max by (node, vendor, device_uuid) (label_replace(gpucollect_device_up unless on (job, instance)
      gpucollect_source_up{source="agents"} == 0 unless on (job, instance, vendor) gpucollect:source_down,
      "node", "$1", "exported_node", "(.+)")) unless on (node, vendor) gpucollect:source_down) == 0 unless
      on (node, vendor) label_replace((gpucollect_container_info{utilization_method="fallback"} or gpucollect_container_info{memory_method="fallback"}),
      "node", "$1", "exported_node", "(.+)")
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} cannot be read.
      runbook: Run `gpucollect explain CARD`, and read the kernel's log. A lost card needs a reset.
  - alert: GpucollectCardUnhealthy
    expr: max by (node, device_uuid) (label_replace(gpucollect_device_healthy == 0 unless gpucollect_device_up
      == 0, "node", "$1", "exported_node", "(.+)"))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} is unhealthy, says its driver or scheduler.
      runbook: Drain the node. The vendor's metrics give the advised action or the error code.
  - alert: GpucollectCardVanished
    expr: max by (node, vendor, device_uuid) (label_replace(max_over_time(gpucollect_device_up[1h]) ==
      1 unless on (node, exported_node, device_uuid) gpucollect_device_info and on (node, exported_node)
      (gpucollect_exporter_info or gpucollect_node_rank) unless on (job, instance) gpucollect_source_up{source="agents"}
      == 0 unless on (job, instance, vendor) gpucollect:source_down, "node", "$1", "exported_node", "(.+)"))
      unless on (node, vendor) gpucollect:source_down
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} is no longer reported, though its
        node is.
      runbook: Unless it was taken out, look for it with lspci. The alert ends after an hour.
  - alert: GpucollectSeriousXid
    expr: max by (node, device_uuid, xid) (label_replace(time() - gpucollect_nvidia_xid_last_seen_timestamp_seconds{xid=~"48|62|64|74|79|95|119|120"}
      < 3600, "node", "$1", "exported_node", "(.+)"))
    for: 0m
    labels:
      severity: critical
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} reported XID {{ $labels.xid }} in
        the last hour.
      runbook: Drain the node, stop its agent, and reset the card. If it recurs, replace it.
  - alert: GpucollectUncorrectableEcc
    expr: max by (node, device_uuid) (label_replace(gpucollect_nvidia_ecc_errors_total{type="uncorrected",
      scope="volatile"} > 0, "node", "$1", "exported_node", "(.+)"))
    for: 0m
    labels:
      severity: critical
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} has had uncorrectable memory errors
        since its driver was loaded.
      runbook: Results may be wrong. Drain the node, stop its agent, and reset the card.
  - alert: GpucollectThermalThrottling
    expr: max by (node, device_uuid) (label_replace(avg_over_time(gpucollect_nvidia_throttle_active{reason=~"sw_thermal|hw_thermal"}[5m])
      > 0.5, "node", "$1", "exported_node", "(.+)"))
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} is slowed down by heat.
      runbook: Check fans, airflow and inlet temperature, and whether its neighbours are as hot.
  - alert: GpucollectCardFailing
    expr: max by (node, device_uuid, condition) (label_replace(gpucollect_device_condition_info{severity="critical"},
      "node", "$1", "exported_node", "(.+)")) unless on (node, device_uuid) ALERTS{alertname=~"GpucollectSeriousXid|GpucollectUncorrectableEcc",
      alertstate="firing"}
    for: 0m
    labels:
      severity: critical
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} has the condition {{ $labels.condition
        }}, which puts work at risk.
      runbook: '`gpucollect explain CARD --exporter URL`, with that node''s agent, says what to do.'
  - alert: GpucollectCardDegraded
    expr: max by (node, device_uuid, condition) (label_replace(gpucollect_device_condition_info{severity="warning"},
      "node", "$1", "exported_node", "(.+)")) unless on (node, device_uuid) ALERTS{alertname=~"GpucollectThermalThrottling",
      alertstate="firing"}
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} has had the condition {{ $labels.condition
        }} for 15 minutes.
      runbook: '`gpucollect explain CARD --exporter URL`, with that node''s agent, says what to do.'
  - alert: GpucollectOutputDown
    expr: max by (node, output) (label_replace(gpucollect_output_up == 0, "node", "$1", "exported_node",
      "(.+)"))
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: Output {{ $labels.output }} is failing on {{ $labels.node }}.
      runbook: The exporter's log gives the cause. Its /metrics are not affected.
- name: gpucollect-use
  rules:
  - record: gpucollect:held_but_idle
    expr: max without (vendor, device_uuid, container, exported_container, partition, exported_partition)
      (gpucollect_container_utilization_ratio and ignoring (container, exported_container, partition,
      exported_partition) gpucollect_container_shares unless ignoring (memory_method, utilization_method,
      container_name) gpucollect_container_info{utilization_method="fallback"} or gpucollect_container_shares)
      == 0
  - record: gpucollect:used_but_not_held
    expr: gpucollect_container_memory_used_bytes > 134217728 unless ignoring (container, exported_container,
      partition, exported_partition) gpucollect_container_shares unless ignoring (hpc_job, container,
      exported_container, partition, exported_partition) gpucollect_container_shares{hpc_job=""} and on
      (job, instance, node, exported_node, device_uuid) gpucollect_device_tenants unless on (job, instance)
      gpucollect_source_up{source=~"kubernetes|kubelet"} == 0
  - alert: GpucollectMemoryNearlyFull
    expr: max by (node, device_uuid, partition) (label_replace(label_replace((gpucollect_device_memory_used_bytes
      / gpucollect_device_memory_total_bytes or gpucollect_partition_memory_used_bytes / gpucollect_partition_memory_total_bytes)
      > 0.95, "node", "$1", "exported_node", "(.+)"), "partition", "$1", "exported_partition", "(.+)"))
    for: 15m
    labels:
      severity: info
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} has used over 95 % of its memory,
        or of a partition's.
      runbook: '`gpucollect top` shows by whom. Servers that fill memory on purpose can be silenced.'
  - alert: GpucollectHeldButIdle
    expr: max by (node, namespace, pod, hpc_job) (label_replace(label_replace(label_replace(gpucollect:held_but_idle
      unless on (job, instance, node, exported_node) (gpucollect:outranked_on_holders and on (job, instance)
      gpucollect_exporter_info{mode="cluster"}), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"))
    for: 1h
    labels:
      severity: info
    annotations:
      summary: '{{ if $labels.user }}User {{ $labels.user }}{{ else if $labels.pod }}Pod {{ $labels.namespace
        }}/{{ $labels.pod }}{{ else if $labels.hpc_job }}Job {{ $labels.hpc_job }}{{ else }}A container
        outside any pod{{ end }} on {{ $labels.node }} holds an accelerator and has computed nothing for
        an hour.'
      runbook: Ask its owner to release it. `gpucollect pods --idle` lists the largest.
  - alert: GpucollectUsedButNotHeld
    expr: max by (node, namespace, pod, hpc_job, user, device_uuid) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(gpucollect:used_but_not_held,
      "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container", "[0-9a-f]{12}"),
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"))
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ if $labels.user }}User {{ $labels.user }}{{ else if $labels.pod }}Pod {{ $labels.namespace
        }}/{{ $labels.pod }}{{ else if $labels.hpc_job }}Job {{ $labels.hpc_job }}{{ else }}A container
        outside any pod{{ end }} on {{ $labels.node }} uses card {{ $labels.device_uuid }}, which it was
        not given.'
      runbook: Look for a privileged container or NVIDIA_VISIBLE_DEVICES=all in its image.
  - alert: GpucollectFiguresInFallback
    expr: max by (node) (label_replace(count by (job, instance, node, exported_node) ((gpucollect_container_info{utilization_method="fallback"}
      or gpucollect_container_info{memory_method="fallback"})), "node", "$1", "exported_node", "(.+)"))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Tenants on {{ $labels.node }} read 0 because their chips cannot be read.
      runbook: Check npu-exporter on that node. Until it is back, those zeros are not idleness.
- name: gpucollect-card-hours
  interval: 1m
  rules:
  - record: gpucollect:outranked
    expr: gpucollect_node_rank unless ignoring (of) topk by (of, vendor, device_uuid) (1, label_replace(label_replace(gpucollect_node_rank,
      "of", "$1", "node", "(.+)"), "of", "$1", "exported_node", "(.+)"))
  - record: gpucollect:outranked_on_holders
    expr: (gpucollect_node_rank and gpucollect_node_devices_held) unless ignoring (of) topk by (of, vendor,
      device_uuid) (1, label_replace(label_replace((gpucollect_node_rank and gpucollect_node_devices_held),
      "of", "$1", "node", "(.+)"), "of", "$1", "exported_node", "(.+)"))
  - record: gpucollect:fallback
    expr: max without (memory_method, utilization_method, container_name) (gpucollect_container_info{utilization_method="fallback"})
  - record: namespace:gpucollect_cards_allocated:sum
    expr: sum by (namespace) (label_replace(label_replace(label_replace(gpucollect_container_share_ratio
      unless on (job, instance, node, exported_node, vendor) gpucollect:outranked_on_holders, "namespace",
      "", "exported_container", "[0-9a-f]{12}"), "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"),
      "namespace", "$1", "exported_namespace", "(.+)"))
  - record: namespace:gpucollect_cards_used:sum
    expr: sum by (namespace) (label_replace(label_replace(label_replace(gpucollect_container_utilization_ratio
      unless gpucollect:fallback unless on (job, instance, node, exported_node, vendor) gpucollect:outranked,
      "namespace", "", "exported_container", "[0-9a-f]{12}"), "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"),
      "namespace", "$1", "exported_namespace", "(.+)"))
  - record: namespace:gpucollect_cards_idle:sum
    expr: sum by (namespace) (label_replace(label_replace(label_replace(clamp_min(gpucollect_container_share_ratio
      - gpucollect_container_utilization_ratio, 0) unless gpucollect:fallback unless on (job, instance,
      node, exported_node, vendor) gpucollect:outranked_on_holders, "namespace", "", "exported_container",
      "[0-9a-f]{12}"), "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "$1", "exported_namespace",
      "(.+)"))
  - record: namespace:gpucollect_card_hours_allocated:1h
    expr: sum_over_time(namespace:gpucollect_cards_allocated:sum[59m30s]) / 60
  - record: namespace:gpucollect_card_hours_used:1h
    expr: sum_over_time(namespace:gpucollect_cards_used:sum[59m30s]) / 60
  - record: namespace:gpucollect_card_hours_idle:1h
    expr: sum_over_time(namespace:gpucollect_cards_idle:sum[59m30s]) / 60
