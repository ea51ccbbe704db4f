{{- if .Values.nvidia.enabled }}
{{- $host := .Values.nvidia.host }}
{{- $args := list "--disable=ascend" }}
{{- $paths := dict }}
{{- /* The runtime shows us every card, so none is requested from the scheduler. */}}
{{- $env := list (dict "name" "NVIDIA_VISIBLE_DEVICES" "value" "all") (dict "name" "NVIDIA_DRIVER_CAPABILITIES" "value" "utility") }}
{{- $env = append $env (dict "name" "GPUCOLLECT_RESTART_DIR" "value" "/run/gpucollect") }}
{{- with $host.podResources }}
{{- $_ := set $paths "pod-resources" . }}
{{- $args = append $args "--kubelet.socket=/host/pod-resources/kubelet.sock" }}
{{- end }}
{{- with $host.hamiCore }}
{{- $_ := set $paths "hami-core" . }}
{{- $args = append $args "--hami-core.path=/host/hami-core" }}
{{- end }}
{{- with $host.driverLibraries }}
{{- if not $host.privileged }}{{ fail "nvidia.host.driverLibraries needs nvidia.host.privileged, or the agent cannot open the cards" }}{{ end }}
{{- $_ := set $paths "driver" . }}
{{- $env = append $env (dict "name" "LD_LIBRARY_PATH" "value" "/host/driver") }}
{{- end }}
{{- if $host.privileged }}
{{- $env = append $env (dict "name" "NVIDIA_MIG_MONITOR_DEVICES" "value" "all") }}
{{- end }}

{{- $runtime := .Values.nvidia.runtimeClassName }}
{{- if eq $runtime "auto" }}
{{- $runtime = lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia" | empty | ternary "" "nvidia" }}
{{- end }}
{{- $spec := printf "hostPID: %t\n%s" $host.pid (include "gpucollect.placement" .Values.nvidia) }}
{{- with $runtime }}{{ $spec = printf "runtimeClassName: %q\n%s" . $spec }}{{ end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "gpucollect.name" . }}-nvidia
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
spec:
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  {{- include "gpucollect.workload" (dict
    "root" . "component" "nvidia" "role" .Values.agents "args" (concat $args .Values.nvidia.extraArgs)
    "restarts" true "env" $env "hostPaths" $paths "spec" $spec "privileged" $host.privileged
    "isRoot" (or $host.privileged (not (empty $host.podResources)))
  ) | nindent 2 }}
{{- end }}
