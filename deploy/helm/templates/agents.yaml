{{- $agents := dict }}
{{- include "gpucollect.agents" (dict "root" . "agents" $agents) }}
{{- range $name, $agent := $agents }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpucollect.name" $ }}-{{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" $ | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  {{- include "gpucollect.workload" (dict "root" $ "component" $name "role" $.Values.agents "own" $agent) | nindent 2 }}
{{- end }}
