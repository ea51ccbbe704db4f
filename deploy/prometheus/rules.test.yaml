# promtool test rules rules.test.yaml
# Each case has a subject that fires beside ones that must stay quiet.
rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: an exporter cannot be scraped any more, or never could
    interval: 1m
    input_series:
      - series: 'up{job="ours",instance="a"}'
        values: 1 0x20
      - series: 'gpucollect_exporter_info{job="ours",instance="a"}'
        values: 1 stale
      - series: 'up{job="other",instance="b"}'
        values: 0x21
      - series: 'up{job="gpucollect",instance="c"}'
        values: 0x21
    alert_rule_test:
      - alertname: GpucollectExporterDown
        eval_time: 8m
        exp_alerts: []
      - alertname: GpucollectExporterDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: ours, instance: a, severity: warning}
            exp_annotations:
              summary: gpucollect at a cannot be scraped.
              runbook: "Check that its pod or service runs, and read its log."
          - exp_labels: {job: gpucollect, instance: c, severity: warning}
            exp_annotations:
              summary: gpucollect at c cannot be scraped.
              runbook: "Check that its pod or service runs, and read its log."

  - name: an agent finds no cards, and no source says why
    interval: 1m
    input_series:
      - series: 'gpucollect_exporter_info{instance="a",node="n1",mode="node"}'
        values: 1x20
      - series: 'gpucollect_exporter_info{instance="b",node="n2",mode="node"}'
        values: 1x20
      - series: 'gpucollect_device_up{instance="b",node="n2",device_uuid="a"}'
        values: 1x20
      - series: 'gpucollect_exporter_info{instance="c",node="n3",mode="node"}'
        values: 1x20
      - series: 'gpucollect_source_up{instance="c",node="n3",source="ascend"}'
        values: 0x20
      - series: 'gpucollect_exporter_info{instance="d",node="unknown",mode="cluster"}'
        values: 1x20
    alert_rule_test:
      - alertname: GpucollectNoCards
        eval_time: 10m
        exp_alerts: []
      - alertname: GpucollectNoCards
        eval_time: 20m
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: The agent on n1 reads no cards.
              runbook: "`gpucollect plugins` says why. In a container, the driver's library is often missing."

  - name: dcgm-exporter fails, and its cards raise no alerts of their own
    interval: 1m
    input_series:
      - series: 'gpucollect_source_up{node="n1",source="dcgm"}'
        values: 0x10
      - series: 'gpucollect_device_up{node="n1",device_uuid="a",vendor="nvidia"}'
        values: 0x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="GpucollectSourceDown"}', value: 1}

  - name: a source stays down, and its cards raise no alerts of their own
    interval: 1m
    input_series:
      - series: 'gpucollect_source_up{node="n1",source="nvidia"}'
        values: 0x10
      - series: 'gpucollect_source_up{node="n1",source="kubelet"}'
        values: 0 0 1x8
      - series: 'gpucollect_device_up{node="n1",device_uuid="a",vendor="nvidia"}'
        values: 0x10
    alert_rule_test:
      - alertname: GpucollectSourceDown
        eval_time: 3m
        exp_alerts: []
      - alertname: GpucollectSourceDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {node: n1, source: nvidia, severity: warning}
            exp_annotations:
              summary: Source nvidia is down on n1.
              runbook: "The exporter's page at / gives the cause, and `gpucollect explain` the usual fix."
      - alertname: GpucollectCardUnreadable
        eval_time: 8m
        exp_alerts: []

  - name: one card is unreadable, by an agent and by the cluster exporter, and another unhealthy
    interval: 1m
    input_series:
      - series: 'gpucollect_device_up{node="n1",device_uuid="a",vendor="nvidia",job="agent"}'
        values: 0x10
      - series: 'gpucollect_device_up{node="elsewhere",exported_node="n1",device_uuid="a",vendor="nvidia",job="cluster"}'
        values: 0x10
      - series: 'gpucollect_device_up{node="n1",device_uuid="b",vendor="nvidia"}'
        values: 1x10
      - series: 'gpucollect_device_healthy{node="n1",device_uuid="a",vendor="nvidia",job="agent"}'
        values: 0x10
      - series: 'gpucollect_device_healthy{node="n1",device_uuid="b",vendor="nvidia"}'
        values: 0x10
    alert_rule_test:
      - alertname: GpucollectCardUnreadable
        eval_time: 3m
        exp_alerts: []
      - alertname: GpucollectCardUnreadable
        eval_time: 8m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, vendor: nvidia, severity: warning}
            exp_annotations:
              summary: Card a on n1 cannot be read.
              runbook: "Run `gpucollect explain CARD`, and read the kernel's log. A lost card needs a reset."
      - alertname: GpucollectCardUnhealthy
        eval_time: 3m
        exp_alerts: []
      - alertname: GpucollectCardUnhealthy
        eval_time: 8m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: b, severity: warning}
            exp_annotations:
              summary: Card b on n1 is unhealthy, says its driver or scheduler.
              runbook: "Drain the node. The vendor's metrics give the advised action or the error code."

  - name: a card vanishes, which is not a node scaled down, a driver upgraded or an unread card released
    interval: 1m
    input_series:
      - series: 'gpucollect_exporter_info{node="n1"}'
        values: 1x30
      - series: 'gpucollect_device_info{node="n1",device_uuid="a",vendor="nvidia"}'
        values: 1x4 stale
      - series: 'gpucollect_device_info{node="n1",device_uuid="b",vendor="nvidia",driver_version="1"}'
        values: 1x4 stale
      - series: 'gpucollect_device_info{node="n1",device_uuid="b",vendor="nvidia",driver_version="2"}'
        values: _x5 1x25
      - series: 'gpucollect_device_info{node="n2",device_uuid="c",vendor="nvidia"}'
        values: 1x4 stale
      - series: 'gpucollect_device_info{node="n1",device_uuid="ascend-0",vendor="ascend"}'
        values: 1x4 stale
      - series: 'gpucollect_device_up{node="n1",device_uuid="a",vendor="nvidia"}'
        values: 1x4 stale
      - series: 'gpucollect_device_up{node="n1",device_uuid="b",vendor="nvidia"}'
        values: 1x30
      - series: 'gpucollect_device_up{node="n2",device_uuid="c",vendor="nvidia"}'
        values: 1x4 stale
      - series: 'gpucollect_device_up{node="n1",device_uuid="ascend-0",vendor="ascend"}'
        values: 0x4 stale
    alert_rule_test:
      - alertname: GpucollectCardVanished
        eval_time: 7m
        exp_alerts: []
      - alertname: GpucollectCardVanished
        eval_time: 20m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, vendor: nvidia, severity: critical}
            exp_annotations:
              summary: Card a on n1 is no longer reported, though its node is.
              runbook: "Unless it was taken out, look for it with lspci. The alert ends after an hour."

  - name: a card's first serious XID, but not an application's fault
    interval: 1m
    input_series:
      - series: 'gpucollect_nvidia_xid_last_seen_timestamp_seconds{node="n1",device_uuid="a",xid="79"}'
        values: _ 60x90
      - series: 'gpucollect_nvidia_xid_last_seen_timestamp_seconds{node="n1",device_uuid="a",xid="13"}'
        values: _ 60x90
    alert_rule_test:
      - alertname: GpucollectSeriousXid
        eval_time: 2m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, xid: "79", severity: critical}
            exp_annotations:
              summary: Card a on n1 reported XID 79 in the last hour.
              runbook: "Drain the node, stop its agent, and reset the card. If it recurs, replace it."
      - alertname: GpucollectSeriousXid
        eval_time: 70m
        exp_alerts: []

  - name: an uncorrectable error, but not a corrected or an old one
    interval: 1m
    input_series:
      - series: 'gpucollect_nvidia_ecc_errors_total{node="n1",device_uuid="a",type="uncorrected",scope="volatile"}'
        values: 0 0 1 1
      - series: 'gpucollect_nvidia_ecc_errors_total{node="n1",device_uuid="b",type="corrected",scope="volatile"}'
        values: 9x3
      - series: 'gpucollect_nvidia_ecc_errors_total{node="n1",device_uuid="b",type="uncorrected",scope="aggregate"}'
        values: 9x3
    alert_rule_test:
      - alertname: GpucollectUncorrectableEcc
        eval_time: 1m
        exp_alerts: []
      - alertname: GpucollectUncorrectableEcc
        eval_time: 3m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, severity: critical}
            exp_annotations:
              summary: Card a on n1 has had uncorrectable memory errors since its driver was loaded.
              runbook: "Results may be wrong. Drain the node, stop its agent, and reset the card."

  - name: lasting heat, but not a moment of it or a power cap
    interval: 1m
    input_series:
      - series: 'gpucollect_nvidia_throttle_active{node="n1",device_uuid="a",reason="hw_thermal"}'
        values: 1x20
      - series: 'gpucollect_nvidia_throttle_active{node="n1",device_uuid="b",reason="sw_thermal"}'
        values: 0x14 1 0x5
      - series: 'gpucollect_nvidia_throttle_active{node="n1",device_uuid="b",reason="sw_power_cap"}'
        values: 1x20
    alert_rule_test:
      - alertname: GpucollectThermalThrottling
        eval_time: 5m
        exp_alerts: []
      - alertname: GpucollectThermalThrottling
        eval_time: 15m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, severity: warning}
            exp_annotations:
              summary: Card a on n1 is slowed down by heat.
              runbook: "Check fans, airflow and inlet temperature, and whether its neighbours are as hot."

  - name: memory is nearly full
    interval: 1m
    input_series:
      - series: 'gpucollect_device_memory_used_bytes{node="n1",device_uuid="a"}'
        values: 96x20
      - series: 'gpucollect_device_memory_total_bytes{node="n1",device_uuid="a"}'
        values: 100x20
      - series: 'gpucollect_device_memory_used_bytes{node="n1",device_uuid="b"}'
        values: 90x20
      - series: 'gpucollect_device_memory_total_bytes{node="n1",device_uuid="b"}'
        values: 100x20
    alert_rule_test:
      - alertname: GpucollectMemoryNearlyFull
        eval_time: 10m
        exp_alerts: []
      - alertname: GpucollectMemoryNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, severity: info}
            exp_annotations:
              summary: Card a on n1 has used over 95 % of its memory, or of a partition's.
              runbook: "`gpucollect top` shows by whom. Servers that fill memory on purpose can be silenced."

  - name: a holder is idle, unlike one that works on another card or is unread there
    interval: 1m
    input_series:
      - series: 'gpucollect_container_shares{node="n1",device_uuid="a",namespace="monitoring",pod="agent",exported_namespace="team",exported_pod="idle"}'
        values: 1x70
      - series: 'gpucollect_container_utilization_ratio{node="n1",device_uuid="a",namespace="monitoring",pod="agent",exported_namespace="team",exported_pod="idle"}'
        values: 0x70
      - series: 'gpucollect_container_shares{node="n1",device_uuid="b",namespace="team",pod="busy"}'
        values: 1x70
      - series: 'gpucollect_container_shares{node="n1",device_uuid="c",namespace="team",pod="busy"}'
        values: 1x70
      - series: 'gpucollect_container_shares{node="n1",device_uuid="d",namespace="team",pod="unread"}'
        values: 1x70
      - series: 'gpucollect_container_shares{node="n1",device_uuid="e",namespace="team",pod="unread"}'
        values: 1x70
      - series: 'gpucollect_container_utilization_ratio{node="n1",device_uuid="b",namespace="team",pod="busy"}'
        values: 0x70
      - series: 'gpucollect_container_utilization_ratio{node="n1",device_uuid="c",namespace="team",pod="busy"}'
        values: 0.5x70
      - series: 'gpucollect_container_utilization_ratio{node="n1",device_uuid="d",namespace="team",pod="unread"}'
        values: 0x70
    alert_rule_test:
      - alertname: GpucollectHeldButIdle
        eval_time: 50m
        exp_alerts: []
      - alertname: GpucollectHeldButIdle
        eval_time: 65m
        exp_alerts:
          - exp_labels: {node: n1, namespace: team, pod: idle, severity: info}
            exp_annotations:
              summary: Pod team/idle on n1 holds an accelerator and has computed nothing for an hour.
              runbook: "Ask its owner to release it. `gpucollect pods --idle` lists the largest."

  - name: a pod uses a card it was not given, where allocations are known
    interval: 1m
    input_series:
      - series: 'gpucollect_device_tenants{node="n1",device_uuid="a"}'
        values: 1x20
      - series: 'gpucollect_container_memory_used_bytes{node="n1",device_uuid="a",namespace="team",pod="guest"}'
        values: 5e8x20
      - series: 'gpucollect_container_memory_used_bytes{node="n1",device_uuid="a",namespace="gpu-operator",pod="mps"}'
        values: 3e7x20
      - series: 'gpucollect_source_up{instance="b",node="n2",source="kubernetes"}'
        values: 0x20
      - series: 'gpucollect_device_tenants{instance="b",node="n2",device_uuid="a"}'
        values: 0x20
      - series: 'gpucollect_container_memory_used_bytes{instance="b",node="n2",device_uuid="a",pod="started-in-the-outage"}'
        values: 5e8x20
      - series: 'gpucollect_container_memory_used_bytes{node="n1",device_uuid="a",namespace="team",pod="holder"}'
        values: 5e8x20
      - series: 'gpucollect_container_shares{node="n1",device_uuid="a",namespace="team",pod="holder"}'
        values: 1x20
      - series: 'gpucollect_container_memory_used_bytes{node="n1",device_uuid="b",namespace="team",pod="unknown"}'
        values: 5e8x20
    alert_rule_test:
      - alertname: GpucollectUsedButNotHeld
        eval_time: 10m
        exp_alerts: []
      - alertname: GpucollectUsedButNotHeld
        eval_time: 20m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, namespace: team, pod: guest, severity: warning}
            exp_annotations:
              summary: Pod team/guest on n1 uses card a, which it was not given.
              runbook: "Look for a privileged container or NVIDIA_VISIBLE_DEVICES=all in its image."

  - name: npu-exporter fails after 30 minutes, for two hours
    interval: 1m
    input_series:
      - series: 'gpucollect_source_up{node="n1",source="ascend"}'
        values: 1x29 0x120
      - series: 'gpucollect_device_up{node="n1",device_uuid="a",vendor="ascend"}'
        values: 1x29 0x120
      - series: 'gpucollect_device_up{node="n1",device_uuid="b",vendor="ascend"}'
        values: 1x29 0x120
      - series: 'gpucollect_container_info{node="n1",device_uuid="a",namespace="team",pod="infer",memory_method="proportional",utilization_method="proportional"}'
        values: 1x29 stale
      - series: 'gpucollect_container_info{node="n1",device_uuid="a",namespace="team",pod="infer",memory_method="fallback",utilization_method="fallback"}'
        values: _x30 1x120
      - series: 'gpucollect_container_shares{node="n1",device_uuid="a",namespace="team",pod="infer"}'
        values: 1x150
      - series: 'gpucollect_container_share_ratio{node="n1",device_uuid="a",namespace="team",pod="infer"}'
        values: 0.5x150
      - series: 'gpucollect_container_utilization_ratio{node="n1",device_uuid="a",namespace="team",pod="infer"}'
        values: 0.25x29 0x120
    alert_rule_test:
      - alertname: GpucollectFiguresInFallback
        eval_time: 29m
        exp_alerts: []
      - alertname: GpucollectFiguresInFallback
        eval_time: 140m
        exp_alerts:
          - exp_labels: {node: n1, severity: warning}
            exp_annotations:
              summary: Tenants on n1 read 0 because their chips cannot be read.
              runbook: "Check npu-exporter on that node. Until it is back, those zeros are not idleness."
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="GpucollectFiguresInFallback"}', value: 1}
      - expr: namespace:gpucollect_card_hours_allocated:1h + 0
        eval_time: 59m
        exp_samples:
          - {labels: '{namespace="team"}', value: 0.5}
      - expr: namespace:gpucollect_card_hours_idle:1h + 0
        eval_time: 59m
        exp_samples:
          - {labels: '{namespace="team"}', value: 0.125}
      - expr: namespace:gpucollect_card_hours_used:1h + 0
        eval_time: 59m
        exp_samples:
          - {labels: '{namespace="team"}', value: 0.125}
      - expr: namespace:gpucollect_card_hours_used:1h
        eval_time: 140m
        exp_samples: []

  - name: npu-exporter fails on a node without tenants
    interval: 1m
    input_series:
      - series: 'gpucollect_source_up{node="n1",source="ascend"}'
        values: 0x10
    alert_rule_test:
      - alertname: GpucollectSourceDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {node: n1, source: ascend, severity: warning}
            exp_annotations:
              summary: Source ascend is down on n1.
              runbook: "The exporter's page at / gives the cause, and `gpucollect explain` the usual fix."
      - alertname: GpucollectFiguresInFallback
        eval_time: 8m
        exp_alerts: []

  - name: card-hours count a card once, and a cluster exporter's where the agent knows no holders
    interval: 1m
    input_series:
      - series: 'gpucollect_container_share_ratio{node="n1",device_uuid="a",namespace="monitoring",pod="agent",exported_namespace="team",exported_pod="whole",job="agent"}'
        values: 1x90
      - series: 'gpucollect_node_rank{node="n1",namespace="monitoring",pod="agent",job="agent"}'
        values: 4x90
      - series: 'gpucollect_node_devices_held{node="n1",namespace="monitoring",pod="agent",job="agent"}'
        values: 1x90
      - series: 'gpucollect_container_share_ratio{node="n1",device_uuid="ascend-0",namespace="team",pod="whole",job="cluster"}'
        values: 1x90
      - series: 'gpucollect_node_rank{node="n1",job="cluster"}'
        values: 3x90
      - series: 'gpucollect_node_devices_held{node="n1",job="cluster"}'
        values: 1x90
      - series: 'gpucollect_node_rank{node="n2",job="agent"}'
        values: 4x90
      - series: 'gpucollect_container_share_ratio{node="n2",device_uuid="b",namespace="team",pod="share",job="cluster"}'
        values: 0.25x90
      - series: 'gpucollect_node_rank{node="n2",job="cluster"}'
        values: 3x90
      - series: 'gpucollect_node_devices_held{node="n2",job="cluster"}'
        values: 1x90
    promql_expr_test:
      - expr: namespace:gpucollect_card_hours_allocated:1h + 0
        eval_time: 90m
        exp_samples:
          - {labels: '{namespace="team"}', value: 1.25}

  - name: a cluster exporter that has lost Prometheus, or one node's npu-exporter, blames no card
    interval: 1m
    input_series:
      - series: 'gpucollect_source_up{job="cut-off",node="unknown",source="agents"}'
        values: 0x10
      - series: 'gpucollect_device_up{job="cut-off",node="n1",device_uuid="a",vendor="nvidia"}'
        values: 0x10
      - series: 'gpucollect_device_up{job="cluster",node="n2",device_uuid="b",vendor="ascend"}'
        values: 0x10
      - series: 'gpucollect_container_info{job="cluster",node="n2",device_uuid="b",vendor="ascend",pod="infer",memory_method="fallback"}'
        values: 1x10
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="GpucollectSourceDown"}', value: 1}
          - {labels: '{alertname="GpucollectFiguresInFallback"}', value: 1}

  - name: a tenant without a name is not taken for the exporter, and one with a name keeps it
    interval: 1m
    input_series:
      - series: 'gpucollect_container_utilization_ratio{node="n1",device_uuid="a",namespace="monitoring",pod="agent",container="gpucollect",exported_container="0123456789ab"}'
        values: 0.5x5
      - series: 'gpucollect_container_utilization_ratio{node="n1",device_uuid="b",namespace="monitoring",pod="agent",exported_pod="0a1b2c3d-0000-4000-8000-0123456789ab"}'
        values: 0.25x5
      - series: 'gpucollect_container_utilization_ratio{node="n2",device_uuid="a",namespace="team",pod="agent",exported_pod="train"}'
        values: 1x5
    promql_expr_test:
      - expr: namespace:gpucollect_cards_used:sum + 0
        eval_time: 3m
        exp_samples:
          - {labels: '{}', value: 0.75}
          - {labels: '{namespace="team"}', value: 1}

  - name: conditions, unless they are only information, brief, or paged for already
    interval: 1m
    input_series:
      - series: 'gpucollect_device_condition_info{node="n1",device_uuid="a",condition="lost",severity="critical",job="agent"}'
        values: _ _ 1x30
      - series: 'gpucollect_device_condition_info{node="elsewhere",exported_node="n1",device_uuid="a",condition="lost",severity="critical",job="cluster"}'
        values: _ _ 1x30
      - series: 'gpucollect_device_condition_info{node="n1",device_uuid="b",condition="slow-link",severity="warning"}'
        values: 1x30
      - series: 'gpucollect_device_condition_info{node="n1",device_uuid="c",condition="note",severity="info"}'
        values: 1x30
      - series: 'gpucollect_device_condition_info{node="n1",device_uuid="c",condition="brief",severity="warning"}'
        values: _x15 1x9 stale
      - series: 'gpucollect_device_condition_info{node="n1",device_uuid="d",condition="ecc",severity="critical"}'
        values: 1x30
      - series: 'gpucollect_nvidia_ecc_errors_total{node="n1",device_uuid="d",type="uncorrected",scope="volatile"}'
        values: 1x30
      - series: 'gpucollect_device_condition_info{node="n1",device_uuid="e",condition="thermal-throttling",severity="warning"}'
        values: 1x30
      - series: 'gpucollect_nvidia_throttle_active{node="n1",device_uuid="e",reason="hw_thermal"}'
        values: 1x30
    alert_rule_test:
      - alertname: GpucollectCardFailing
        eval_time: 1m
        exp_alerts: []
      - alertname: GpucollectCardFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: a, condition: lost, severity: critical}
            exp_annotations:
              summary: Card a on n1 has the condition lost, which puts work at risk.
              runbook: "`gpucollect explain CARD --exporter URL`, with that node's agent, says what to do."
      - alertname: GpucollectCardDegraded
        eval_time: 14m
        exp_alerts: []
      - alertname: GpucollectCardDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {node: n1, device_uuid: b, condition: slow-link, severity: warning}
            exp_annotations:
              summary: Card b on n1 has had the condition slow-link for 15 minutes.
              runbook: "`gpucollect explain CARD --exporter URL`, with that node's agent, says what to do."

  - name: an output keeps failing, unlike one that recovers
    interval: 1m
    input_series:
      - series: 'gpucollect_output_up{node="n1",output="otlp"}'
        values: 0x20
      - series: 'gpucollect_output_up{node="n1",output="history"}'
        values: 0x5 1x15
    alert_rule_test:
      - alertname: GpucollectOutputDown
        eval_time: 9m
        exp_alerts: []
      - alertname: GpucollectOutputDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {node: n1, output: otlp, severity: warning}
            exp_annotations:
              summary: Output otlp is failing on n1.
              runbook: "The exporter's log gives the cause. Its /metrics are not affected."
