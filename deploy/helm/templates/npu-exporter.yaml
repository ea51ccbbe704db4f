{{- if .Values.ascend.enabled }}
{{- $exporter := .Values.ascend.npuExporter }}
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
