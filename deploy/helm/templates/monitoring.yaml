{{- $agents := dict }}
{{- include "gpucollect.agents" (dict "root" . "agents" $agents) }}
{{- $schemas := concat (not (empty $agents) | ternary (.Values.agents.schemas | default (list "native")) list) (.Values.cluster.enabled | ternary (.Values.cluster.schemas | default (list "native")) list) }}
{{- if and $schemas (not (has "native" $schemas)) (or .Values.dashboards.enabled .Values.prometheusRule.enabled) }}
{{- fail "the dashboards and rules read the native schema: add it to agents.schemas or cluster.schemas, or turn them off" }}
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "gpucollect.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "gpucollect.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      honorLabels: {{ .Values.serviceMonitor.honorLabels }}
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ $.Values.tls.serverName | default (printf "%s.%s.svc" (include "gpucollect.name" $) $.Release.Namespace) }}
        ca:
          secret: {name: {{ . | quote }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpucollect.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
{{- range $path, $_ := .Files.Glob "files/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpucollect.name" $ }}-dashboard-{{ base $path | trimPrefix "gpucollect-" | trimSuffix ".json" }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" $ | nindent 4 }}
    {{- with $.Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{- ($.Files.Glob $path).AsConfig | nindent 2 }}
{{- end }}
{{- end }}
