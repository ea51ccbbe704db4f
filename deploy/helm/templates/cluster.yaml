{{- if .Values.cluster.enabled }}
{{- $args := list "--cluster" }}
{{- with .Values.cluster.prometheusUrl }}{{ $args = append $args (printf "--prometheus=%s" .) }}{{ end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gpucollect.name" . }}-cluster
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two at once would double the sums over the hami schema.
  strategy:
    type: Recreate
  {{- include "gpucollect.workload" (dict
    "root" . "component" "cluster" "role" .Values.cluster
    "own" (dict "args" $args "nodeSelector" .Values.cluster.nodeSelector)
  ) | nindent 2 }}
{{- end }}
