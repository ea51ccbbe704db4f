{{- if .Values.cluster.enabled }}
{{- $args := list "--cluster" }}
{{- with .Values.cluster.prometheusUrl }}{{ $args = append $args (printf "--prometheus=%s" .) }}{{ end }}
{{- $history := .Values.cluster.history | default dict }}
{{- $claim := $history.existingClaim | default (printf "%s-history" (include "gpucollect.name" .)) }}
{{- if and $history.enabled (not $history.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $claim }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
  # A bill must outlive `helm uninstall`.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $history.storageClassName }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests: {storage: {{ $history.size | default "1Gi" | quote }}}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gpucollect.name" . }}-cluster
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two at once would double the sums over the hami schema.
  strategy:
    type: Recreate
  {{- include "gpucollect.workload" (dict
    "root" . "component" "cluster" "role" .Values.cluster
    "own" (dict "args" $args "nodeSelector" .Values.cluster.nodeSelector "historyClaim" (and $history.enabled $claim))
  ) | nindent 2 }}
{{- else if (.Values.cluster.history).enabled }}
{{- fail "cluster.history.enabled needs cluster.enabled" }}
{{- end }}
