{{- if include "gpucollect.onOpenShift" . }}
{{- $agents := dict }}
{{- include "gpucollect.agents" (dict "root" . "agents" $agents) }}
{{- $pid := false }}
{{- $privileged := false }}
{{- $volumes := .Values.extraVolumes | default list }}
{{- $kinds := list "configMap" "downwardAPI" "emptyDir" "projected" "secret" }}
{{- if (.Values.cluster.history).enabled }}{{ $kinds = append $kinds "persistentVolumeClaim" }}{{ end }}
{{- range $agents }}
{{- $host := .host | default dict }}
{{- if $host.pid }}{{ $pid = true }}{{ end }}
{{- if $host.privileged }}{{ $privileged = true }}{{ end }}
{{- if or $host.podResources $host.hamiCore $host.driverLibraries }}{{ $kinds = append $kinds "hostPath" }}{{ end }}
{{- $volumes = concat $volumes (.extraVolumes | default list) }}
{{- end }}
{{- range $volumes }}{{ $kinds = concat $kinds (keys (omit . "name")) }}{{ end }}
# It allows what this release's pods ask for, and only to them.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "gpucollect.name" . }}-{{ .Release.Namespace }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
users: ["system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpucollect.name" . }}"]
allowHostPID: {{ $pid }}
allowHostDirVolumePlugin: {{ has "hostPath" $kinds }}
allowPrivilegedContainer: {{ $privileged }}
allowPrivilegeEscalation: {{ $privileged }}
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
readOnlyRootFilesystem: true
priority: 0
allowedCapabilities: []
defaultAddCapabilities: []
requiredDropCapabilities: {{ $privileged | ternary "[]" "[ALL]" }}
seccompProfiles: [{{ $privileged | ternary "*" "runtime/default" | quote }}]
volumes: {{ $kinds | uniq | sortAlpha | toJson }}
# The pods run as root or as nobody, and neither is in a project's range.
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
{{- end }}
