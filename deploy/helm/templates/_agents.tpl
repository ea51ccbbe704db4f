{{/*
Fills the dict `agents` with every enabled agent, by its name. It also takes root. Each has the
fields of an entry in extraAgents, and perhaps those that only the chart sets: see _pod.tpl.
*/}}
{{- define "gpucollect.agents" -}}
{{- $values := .root.Values -}}
{{- /* The enabled agents that read sysfs, and the source of each. */ -}}
{{- $direct := dict -}}
{{- range $name, $source := dict "amd" "amdgpu" "intel" "intel-gpu" -}}
{{- if (index $values $name).enabled }}{{ $_ := set $direct $name $source }}{{ end -}}
{{- end -}}
{{- range $name, $own := $values.extraAgents -}}
{{- if or (has $name (list "nvidia" "ascend" "cluster")) (hasKey $direct $name) -}}
{{- fail (printf "extraAgents: the name %q is taken; choose another, or set the values under %s" $name $name) -}}
{{- else if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$" $name) -}}
{{- fail (printf "extraAgents: the name %q must be up to 63 lower-case letters, digits and inner hyphens" $name) -}}
{{- else if and (kindIs "map" $own) (ne (toString $own.enabled) "false") -}}
{{- $_ := set $.agents $name (set (deepCopy $own) "args" (list "--disable=nvidia")) -}}
{{- end -}}
{{- end -}}
{{- if $values.nvidia.enabled }}{{ include "gpucollect.nvidia" . }}{{ end -}}
{{- if $values.ascend.enabled -}}
{{- $exporter := $values.ascend.npuExporter -}}
{{- $url := printf "--ascend.url=http://%s-npu-exporter.%s.svc:%d" (include "gpucollect.name" .root) $exporter.namespace (int $exporter.port) -}}
{{- $_ := set .agents "ascend" (set (deepCopy $values.ascend) "args" (list "--disable=nvidia" $url)) -}}
{{- end -}}
{{- range $name, $_ := $direct -}}
{{- $_ := set $.agents $name (set (deepCopy (index $values $name)) "args" (list "--disable=nvidia")) -}}
{{- end -}}
{{- /* Every container sees sysfs, so on a mixed node the other agents would report those cards too. */ -}}
{{- range $owner, $source := $direct -}}
{{- range $name, $agent := omit $.agents $owner -}}
{{- $_ := set $agent "args" (append $agent.args (printf "--disable=%s" $source)) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "gpucollect.nvidia" -}}
{{- $agent := deepCopy .root.Values.nvidia -}}
{{- $injection := $agent.injection | default "runtime" -}}
{{- $_ := set .agents "nvidia" $agent -}}
{{- $_ := set $agent "args" (list "--disable=ascend") -}}
{{- $_ := set $agent "restarts" true -}}

{{- /* Each way shows us every card, and takes none from the scheduler. */ -}}
{{- $env := list -}}
{{- if eq $injection "runtime" -}}
{{- $env = list (dict "name" "NVIDIA_VISIBLE_DEVICES" "value" "all") (dict "name" "NVIDIA_DRIVER_CAPABILITIES" "value" "utility") -}}
{{- if ($agent.host).privileged }}{{ $env = append $env (dict "name" "NVIDIA_MIG_MONITOR_DEVICES" "value" "all") }}{{ end -}}
{{- else if eq $injection "nri" -}}
{{- $_ := set $agent "podAnnotations" (dict "nvidia.cdi.k8s.io/container.gpucollect" "management.nvidia.com/gpu=all") -}}
{{- else if .root.Values.rbac.dra -}}
{{- $_ := set $agent "claimTemplate" (printf "%s-nvidia" (include "gpucollect.name" .root)) -}}
{{- else -}}
{{- fail "nvidia.injection=dra needs rbac.dra, or the agent would take itself for the holder of every card" -}}
{{- end -}}
{{- $_ := set $agent "env" $env -}}
{{- if eq ($agent.runtimeClassName | default "") "auto" -}}
{{- $exists := and (eq $injection "runtime") (lookup "node.k8s.io/v1" "RuntimeClass" "" "nvidia") -}}
{{- $_ := set $agent "runtimeClassName" (empty $exists | ternary "" "nvidia") -}}
{{- end -}}

{{- /*
An agent keeps the driver open, so it leaves a node whose labels the GPU Operator has paused. The
first is for third parties, the second stands in before 26.7, and the third on the DRA stack.
*/ -}}
{{- $client := "nvidia.com/gpu.deploy.client" -}}
{{- $dra := "nvidia.com/gpu.deploy.dra-validator" -}}
{{- $paused := list "paused-for-driver-upgrade" "paused-for-mig-change" -}}
{{- $_ := set $agent "avoid" (dict $client (append $paused "false") "nvidia.com/gpu.deploy.dcgm-exporter" $paused $dra $paused) -}}
{{- /* The Operator waits only for pods that have its label in their nodeSelector. */ -}}
{{- if $agent.gpuOperator -}}
{{- $_ := set $agent "nodeSelector" (set ($agent.nodeSelector | default dict) (eq $injection "dra" | ternary $dra $client) "true") -}}
{{- end -}}
{{- end }}
