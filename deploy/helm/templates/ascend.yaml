{{- if .Values.ascend.enabled }}
{{- $exporter := .Values.ascend.npuExporter }}
{{- $url := printf "--ascend.url=http://%s-npu-exporter.%s.svc:%d" (include "gpucollect.name" .) $exporter.namespace (int $exporter.port) }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpucollect.name" . }}-ascend
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  {{- include "gpucollect.workload" (dict
    "root" . "component" "ascend" "role" .Values.agents
    "args" (concat (list "--disable=nvidia" $url) .Values.ascend.extraArgs)
    "labels" .Values.ascend.podLabels "spec" (include "gpucollect.placement" .Values.ascend)
  ) | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpucollect.name" . }}-npu-exporter
  namespace: {{ $exporter.namespace }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
spec:
  # A client reaches the pod on its own node, or none: never another node's chips.
  internalTrafficPolicy: Local
  selector: {{- $exporter.selector | default (dict "app" "npu-exporter") | toYaml | nindent 4 }}
  ports:
    - name: npu-exporter
      port: {{ $exporter.port }}
{{- end }}
