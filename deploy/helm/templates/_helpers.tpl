{{/* Short enough to take the longest suffix, -npu-exporter. */}}
{{- define "gpucollect.name" -}}
{{- $name := ternary .Release.Name (printf "%s-gpucollect" .Release.Name) (contains "gpucollect" .Release.Name) -}}
{{- $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "gpucollect.selector" -}}
app.kubernetes.io/name: gpucollect
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpucollect.labels" -}}
{{ include "gpucollect.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes a preset's values. */}}
{{- define "gpucollect.placement" -}}
{{- if .nodeSelector -}}
nodeSelector: {{- toYaml .nodeSelector | nindent 2 }}
{{- else if .nodeLabels -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        {{- range $key, $value := .nodeLabels }}
        - matchExpressions:
            - key: {{ $key | quote }}
              {{- if $value }}
              operator: In
              values: [{{ $value | quote }}]
              {{- else }}
              operator: Exists
              {{- end }}
        {{- end }}
{{- end }}
{{- end }}

{{- define "gpucollect.security" -}}
readOnlyRootFilesystem: true
{{- if .privileged }}
privileged: true
{{- else }}
allowPrivilegeEscalation: false
capabilities:
  drop: [ALL]
seccompProfile:
  type: RuntimeDefault
{{- end }}
runAsNonRoot: {{ not .isRoot }}
runAsUser: {{ .isRoot | ternary 0 65534 }}
runAsGroup: {{ .isRoot | ternary 0 65534 }}
{{- end }}
