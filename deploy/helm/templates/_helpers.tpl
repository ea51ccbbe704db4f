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

{{/* Empty unless the cluster needs a security context constraint. */}}
{{- define "gpucollect.onOpenShift" -}}
{{- $choice := toString (.Values.openshift).enabled -}}
{{- if or (eq $choice "true") (and (ne $choice "false") (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}yes{{ end -}}
{{- end }}

{{/* Takes nodeSelector, or else nodeLabels; and avoid, the values of labels that rule a node out. */}}
{{- define "gpucollect.placement" -}}
{{- $always := list -}}
{{- range $key, $values := .avoid }}{{ $always = append $always (dict "key" $key "operator" "NotIn" "values" $values) }}{{ end -}}
{{- $terms := list -}}
{{- range $key, $value := empty .nodeSelector | ternary .nodeLabels dict -}}
{{- $match := empty $value | ternary (dict "key" $key "operator" "Exists") (dict "key" $key "operator" "In" "values" (list $value)) -}}
{{- $terms = append $terms (prepend $always $match) -}}
{{- end -}}
{{- if and $always (not $terms) }}{{ $terms = list $always }}{{ end -}}
{{- with .nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $terms }}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        {{- range . }}
        - matchExpressions:
            {{- range . }}
            - {{ toJson . }}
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
{{- with .seLinuxType }}
seLinuxOptions:
  type: {{ . }}
{{- end }}
runAsNonRoot: {{ not .isRoot }}
runAsUser: {{ .isRoot | ternary 0 65534 }}
runAsGroup: {{ .isRoot | ternary 0 65534 }}
{{- end }}
