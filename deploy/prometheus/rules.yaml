# `make reference` writes this file from tools/rules.py.
groups:
- name: gpucollect-health
  rules:
  - alert: GpucollectExporterDown
    expr: up == 0 and on (job, instance) (last_over_time(gpucollect_exporter_info[1d]) and on (job, instance)
      up == 0) or up{job=~".*gpucollect.*"} == 0 or up{app_kubernetes_io_name=~".*gpucollect.*"} == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: gpucollect at {{ $labels.instance }} cannot be scraped.
      runbook: Check that its pod or service runs, and read its log.
  - alert: GpucollectSourceDown
    expr: max by (node, source) (label_replace((gpucollect_source_up == 0) unless (gpucollect_source_up{source="ascend"}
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
    expr: (max by (node, device_uuid, vendor) (label_replace(gpucollect_device_up unless on (job, instance)
      (gpucollect_source_up{source="agents"} == 0) unless on (job, instance, vendor) label_replace(label_replace(gpucollect_source_up
      == 0, "vendor", "$1", "source", "(.+)"), "vendor", "nvidia", "source", "dcgm"), "node", "$1", "exported_node",
      "(.+)")) unless on (node, vendor) max by (node, vendor) (label_replace(label_replace(label_replace(gpucollect_source_up
      == 0, "vendor", "$1", "source", "(.+)"), "vendor", "nvidia", "source", "dcgm"), "node", "$1", "exported_node",
      "(.+)"))) == 0 unless on (node, vendor) max by (node, vendor) (label_replace(gpucollect_container_info{utilization_method="fallback"}
      or gpucollect_container_info{memory_method="fallback"}, "node", "$1", "exported_node", "(.+)"))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} cannot be read.
      runbook: Run `gpucollect explain CARD`, and read the kernel's log. A lost card needs a reset.
  - alert: GpucollectCardUnhealthy
    expr: max by (node, device_uuid) (label_replace((gpucollect_device_healthy == 0) unless (gpucollect_device_up
      == 0), "node", "$1", "exported_node", "(.+)"))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Card {{ $labels.device_uuid }} on {{ $labels.node }} is unhealthy, says its driver or scheduler.
      runbook: Drain the node. The vendor's metrics give the advised action or the error code.
  - alert: GpucollectCardVanished
    expr: max by (node, device_uuid, vendor) (label_replace(max_over_time(gpucollect_device_up[1h]) ==
      1 unless on (job, instance) (gpucollect_source_up{source="agents"} == 0) unless on (job, instance,
      vendor) label_replace(label_replace(gpucollect_source_up == 0, "vendor", "$1", "source", "(.+)"),
      "vendor", "nvidia", "source", "dcgm"), "node", "$1", "exported_node", "(.+)")) unless on (node,
      vendor) max by (node, vendor) (label_replace(label_replace(label_replace(gpucollect_source_up ==
      0, "vendor", "$1", "source", "(.+)"), "vendor", "nvidia", "source", "dcgm"), "node", "$1", "exported_node",
      "(.+)")) unless on (node, device_uuid) max by (node, device_uuid) (label_replace(gpucollect_device_info,
      "node", "$1", "exported_node", "(.+)")) and on (node) max by (node) (label_replace(gpucollect_exporter_info
      or gpucollect_device_info, "node", "$1", "exported_node", "(.+)"))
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
- name: gpucollect-use
  rules:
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
    expr: max by (node, namespace, pod, hpc_job) (max by (node, device_uuid, namespace, pod, container,
      hpc_job, partition) (max by (node, device_uuid, namespace, pod, container, hpc_job, partition, vendor)
      (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}))
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}),
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))) and max by (node, device_uuid, namespace,
      pod, container, hpc_job, partition) (max by (node, device_uuid, namespace, pod, container, hpc_job,
      partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_shares
      or gpucollect_container_memory_allocated_bytes)) unless on (job, instance) gpucollect_exporter_info{mode="cluster"},
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_shares
      or gpucollect_container_memory_allocated_bytes), "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"),
      "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container", "[0-9a-f]{12}"),
      "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace", "(.+)"), "pod",
      "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"), "partition", "$1",
      "exported_partition", "(.+)")))) == 0 unless on (node, namespace, pod, hpc_job) (max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition) (max by (node, device_uuid, namespace, pod, container,
      hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_shares
      or gpucollect_container_memory_allocated_bytes)) unless on (job, instance) gpucollect_exporter_info{mode="cluster"},
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_shares
      or gpucollect_container_memory_allocated_bytes), "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"),
      "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container", "[0-9a-f]{12}"),
      "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace", "(.+)"), "pod",
      "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"), "partition", "$1",
      "exported_partition", "(.+)"))) unless max by (node, device_uuid, namespace, pod, container, hpc_job,
      partition) (max by (node, device_uuid, namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}))
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}),
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))))
    for: 1h
    labels:
      severity: info
    annotations:
      summary: '{{ if $labels.pod }}Pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else if $labels.hpc_job
        }}Job {{ $labels.hpc_job }}{{ else }}A container outside any pod{{ end }} on {{ $labels.node }}
        holds an accelerator and has computed nothing for an hour.'
      runbook: Ask its owner to release it. `gpucollect pods --idle` lists the largest.
  - alert: GpucollectUsedButNotHeld
    expr: max by (node, namespace, pod, hpc_job, device_uuid) (max by (node, device_uuid, namespace, pod,
      container, hpc_job, partition) (max by (node, device_uuid, namespace, pod, container, hpc_job, partition,
      vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_memory_used_bytes
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{memory_method="fallback"}))
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_memory_used_bytes
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{memory_method="fallback"}),
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))) > 134217728 unless on (node, namespace,
      pod, hpc_job, device_uuid) max by (node, device_uuid, namespace, pod, container, hpc_job, partition)
      (max by (node, device_uuid, namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_shares
      or gpucollect_container_memory_allocated_bytes)) unless on (job, instance) gpucollect_exporter_info{mode="cluster"},
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_shares
      or gpucollect_container_memory_allocated_bytes), "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"),
      "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container", "[0-9a-f]{12}"),
      "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace", "(.+)"), "pod",
      "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"), "partition", "$1",
      "exported_partition", "(.+)")))) and on (node, device_uuid) max by (node, device_uuid) (max by (node,
      device_uuid, vendor) (label_replace((gpucollect_device_tenants) unless on (job, instance) gpucollect_exporter_info{mode="cluster"},
      "node", "$1", "exported_node", "(.+)")) or on (node, vendor) max by (node, device_uuid, vendor)
      (label_replace(gpucollect_device_tenants, "node", "$1", "exported_node", "(.+)"))) unless on (node)
      max by (node) (label_replace(gpucollect_source_up{source=~"kubernetes|kubelet"} == 0, "node", "$1",
      "exported_node", "(.+)"))
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: '{{ if $labels.pod }}Pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else if $labels.hpc_job
        }}Job {{ $labels.hpc_job }}{{ else }}A container outside any pod{{ end }} on {{ $labels.node }}
        uses card {{ $labels.device_uuid }}, which it was not given.'
      runbook: Look for a privileged container or NVIDIA_VISIBLE_DEVICES=all in its image.
  - alert: GpucollectFiguresInFallback
    expr: count by (node) (max by (node, device_uuid, namespace, pod, container, hpc_job, partition) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(gpucollect_container_info{utilization_method="fallback"}
      or gpucollect_container_info{memory_method="fallback"}, "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"),
      "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container", "[0-9a-f]{12}"),
      "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace", "(.+)"), "pod",
      "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"), "partition", "$1",
      "exported_partition", "(.+)")))
    for: 5m
    labels:
      severity: warning
    annotations:
      summary: Tenants on {{ $labels.node }} read 0 because their chips cannot be read.
      runbook: Check npu-exporter on that node. Until it is back, those zeros are not idleness.
- name: gpucollect-card-hours
  interval: 1m
  rules:
  - record: namespace:gpucollect_cards_allocated:sum
    expr: sum by (namespace) ((max by (node, device_uuid, namespace, pod, container, hpc_job, partition)
      (max by (node, device_uuid, namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_compute_allocated_ratio)
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(gpucollect_container_compute_allocated_ratio,
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))) or max by (node, device_uuid, namespace,
      pod, container, hpc_job, partition) (max by (node, device_uuid, namespace, pod, container, hpc_job,
      partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_memory_allocated_bytes)
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(gpucollect_container_memory_allocated_bytes,
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))) / on (node, device_uuid) group_left
      () (max by (node, device_uuid) (label_replace(gpucollect_device_memory_allocatable_bytes, "node",
      "$1", "exported_node", "(.+)")) or max by (node, device_uuid) (label_replace(gpucollect_device_memory_total_bytes,
      "node", "$1", "exported_node", "(.+)")))))
  - record: namespace:gpucollect_cards_used:sum
    expr: sum by (namespace) (max by (node, device_uuid, namespace, pod, container, hpc_job, partition)
      (max by (node, device_uuid, namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}))
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}),
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))))
  - record: namespace:gpucollect_cards_idle:sum
    expr: sum by (namespace) (clamp_min((max by (node, device_uuid, namespace, pod, container, hpc_job,
      partition) (max by (node, device_uuid, namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_compute_allocated_ratio)
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(gpucollect_container_compute_allocated_ratio,
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))) or max by (node, device_uuid, namespace,
      pod, container, hpc_job, partition) (max by (node, device_uuid, namespace, pod, container, hpc_job,
      partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_memory_allocated_bytes)
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(gpucollect_container_memory_allocated_bytes,
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))) / on (node, device_uuid) group_left
      () (max by (node, device_uuid) (label_replace(gpucollect_device_memory_allocatable_bytes, "node",
      "$1", "exported_node", "(.+)")) or max by (node, device_uuid) (label_replace(gpucollect_device_memory_total_bytes,
      "node", "$1", "exported_node", "(.+)")))) - max by (node, device_uuid, namespace, pod, container,
      hpc_job, partition) (max by (node, device_uuid, namespace, pod, container, hpc_job, partition, vendor)
      (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}))
      unless on (job, instance) gpucollect_exporter_info{mode="cluster"}, "namespace", "", "exported_pod",
      "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"), "pod", "", "exported_container",
      "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace", "$1", "exported_namespace",
      "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container", "(.+)"),
      "partition", "$1", "exported_partition", "(.+)")) or on (node, vendor) max by (node, device_uuid,
      namespace, pod, container, hpc_job, partition, vendor) (label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace(label_replace((gpucollect_container_utilization_ratio
      unless ignoring (memory_method, utilization_method) gpucollect_container_info{utilization_method="fallback"}),
      "namespace", "", "exported_pod", "[0-9a-f-]{32,36}"), "namespace", "", "exported_container", "[0-9a-f]{12}"),
      "pod", "", "exported_container", "[0-9a-f]{12}"), "node", "$1", "exported_node", "(.+)"), "namespace",
      "$1", "exported_namespace", "(.+)"), "pod", "$1", "exported_pod", "(.+)"), "container", "$1", "exported_container",
      "(.+)"), "partition", "$1", "exported_partition", "(.+)"))), 0))
  - record: namespace:gpucollect_card_hours_allocated:1h
    expr: sum_over_time(namespace:gpucollect_cards_allocated:sum[59m30s]) / 60
  - record: namespace:gpucollect_card_hours_used:1h
    expr: sum_over_time(namespace:gpucollect_cards_used:sum[59m30s]) / 60
  - record: namespace:gpucollect_card_hours_idle:1h
    expr: sum_over_time(namespace:gpucollect_cards_idle:sum[59m30s]) / 60
