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
    "root" . "component" "cluster" "role" .Values.cluster "args" $args
    "spec" (include "gpucollect.placement" .Values.cluster)
  ) | nindent 2 }}
{{- end }}
