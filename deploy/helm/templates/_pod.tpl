{{/*
The selector and pod template of one component. It takes root, component, role (the shared values:
schemas, extraArgs, tolerations and resources) and own. That has the fields of an entry in
extraAgents, and those that only the chart sets: args, env, avoid, restarts, claimTemplate
and historyClaim.
*/}}
{{- define "gpucollect.workload" -}}
{{- $values := .root.Values -}}
{{- $own := .own -}}
{{- $host := $own.host | default dict -}}
{{- $image := merge (deepCopy ($own.image | default dict)) $values.image -}}
{{- $reference := printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) -}}
{{- /* A repository that has its own tag or digest is a whole reference. */ -}}
{{- if and (not $image.tag) (regexMatch ":[^/]*$" $image.repository) }}{{ $reference = $image.repository }}{{ end -}}
{{- $scheme := $values.tls.secretName | empty | ternary "http" "https" -}}
{{- $annotations := merge dict ($own.podAnnotations | default dict) ($values.podAnnotations | default dict) -}}
{{- if not $values.serviceMonitor.enabled -}}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "19400" "prometheus.io/scheme" $scheme) -}}
{{- end -}}
{{- $resources := $own.resources | default .role.resources | default dict -}}
{{- $packages := concat ($values.plugins.packages | default list) ($own.packages | default list) -}}
{{- $extraEnv := concat ($values.extraEnv | default list) ($own.extraEnv | default list) -}}
{{- $extraMounts := concat ($values.extraVolumeMounts | default list) ($own.extraVolumeMounts | default list) -}}

{{- $args := concat (list "serve" "--in-cluster" "--web.listen-address=:19400") $own.args -}}
{{- $env := $own.env | default list -}}
{{- $volumes := concat ($values.extraVolumes | default list) ($own.extraVolumes | default list) -}}
{{- $mounts := $extraMounts -}}
{{- if $host.podResources }}{{ $args = append $args "--kubelet.socket=/host/pod-resources/kubelet.sock" }}{{ end -}}
{{- if $host.hamiCore }}{{ $args = append $args "--hami-core.path=/host/hami-core" }}{{ end -}}
{{- if $host.driverLibraries -}}
{{- if not $host.privileged -}}
{{- $key := hasKey ($values.extraAgents | default dict) .component | ternary (print "extraAgents." .component) .component -}}
{{- fail (printf "%s.host.driverLibraries needs %s.host.privileged, or the agent cannot open the cards" $key $key) -}}
{{- end -}}
{{- $env = append $env (dict "name" "LD_LIBRARY_PATH" "value" "/host/driver") -}}
{{- end -}}
{{- range $name, $path := dict "pod-resources" $host.podResources "hami-core" $host.hamiCore "driver" $host.driverLibraries -}}
{{- if $path -}}
{{- $volumes = append $volumes (dict "name" $name "hostPath" (dict "path" $path "type" "Directory")) -}}
{{- $mounts = append $mounts (dict "name" $name "mountPath" (printf "/host/%s" $name) "readOnly" true) -}}
{{- end -}}
{{- end -}}
{{- $security := dict "privileged" $host.privileged "isRoot" (not (empty (or $host.privileged $host.podResources))) -}}
{{- /* SELinux keeps an ordinary container from the host's sockets, files and processes. */ -}}
{{- $usesHost := $host.pid -}}
{{- range $volumes }}{{ $usesHost = or $usesHost .hostPath }}{{ end -}}
{{- if and $usesHost (include "gpucollect.onOpenShift" .root) }}{{ $_ := set $security "seLinuxType" "spc_t" }}{{ end -}}

{{- $args = concat $args ($own.extraArgs | default list) -}}
{{- range .role.schemas }}{{ $args = append $args (printf "--schema=%s" .) }}{{ end -}}
{{- if $own.restarts -}}
{{- /* The count outlives the container, but not a reboot. An older image ignores the variable. */ -}}
{{- $env = append $env (dict "name" "GPUCOLLECT_RESTART_DIR" "value" "/run/gpucollect") -}}
{{- $volumes = append $volumes (dict "name" "gpucollect-restarts" "emptyDir" (dict "medium" "Memory" "sizeLimit" "1Mi")) -}}
{{- $mounts = append $mounts (dict "name" "gpucollect-restarts" "mountPath" "/run/gpucollect") -}}
{{- end -}}
{{- with $own.historyClaim -}}
{{- /* As a variable it also reaches `kubectl exec ... gpucollect report`. */ -}}
{{- $env = append $env (dict "name" "GPUCOLLECT_HISTORY_FILE" "value" "/var/lib/gpucollect/history.db") -}}
{{- $volumes = append $volumes (dict "name" "gpucollect-history" "persistentVolumeClaim" (dict "claimName" .)) -}}
{{- $mounts = append $mounts (dict "name" "gpucollect-history" "mountPath" "/var/lib/gpucollect") -}}
{{- end -}}
{{- with $values.tls.secretName -}}
{{- $args = append $args "--web.config.file=/etc/gpucollect/web.yml" -}}
{{- $sources := list (dict "secret" (dict "name" .)) (dict "configMap" (dict "name" (printf "%s-web" (include "gpucollect.name" $.root)))) -}}
{{- $volumes = append $volumes (dict "name" "web" "projected" (dict "sources" $sources)) -}}
{{- $mounts = append $mounts (dict "name" "web" "mountPath" "/etc/gpucollect" "readOnly" true) -}}
{{- end -}}
{{- $userBase := dict "name" "PYTHONUSERBASE" "value" "/plugins" -}}
{{- if $packages -}}
{{- $env = append $env $userBase -}}
{{- $volumes = append $volumes (dict "name" "plugins" "emptyDir" dict) -}}
{{- $mounts = append $mounts (dict "name" "plugins" "mountPath" "/plugins" "readOnly" true) -}}
{{- end -}}
{{- $seen := dict -}}
{{- range $volumes -}}
{{- if hasKey $seen .name }}{{ fail (printf "%s has two volumes called %s; rename yours" $.component .name) }}{{ end -}}
{{- $_ := set $seen .name true -}}
{{- end -}}

selector:
  matchLabels:
    {{- include "gpucollect.selector" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component | quote }}
template:
  metadata:
    labels:
      {{- include "gpucollect.labels" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component | quote }}
      {{- $ours := include "gpucollect.labels" .root | fromYaml }}
      {{- range $key, $_ := $own.podLabels }}
      {{- if or (hasKey $ours $key) (eq $key "app.kubernetes.io/component") }}{{ fail (printf "podLabels of %s: the chart sets %s itself" $.component $key) }}{{ end }}
      {{- end }}
      {{- with $own.podLabels }}{{ toYaml . | nindent 6 }}{{ end }}
    {{- with $annotations }}
    annotations: {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    serviceAccountName: {{ include "gpucollect.name" .root }}
    enableServiceLinks: false
    {{- if $own.historyClaim }}
    securityContext: {fsGroup: 65534}
    {{- end }}
    {{- with $own.runtimeClassName }}
    runtimeClassName: {{ . | quote }}
    {{- end }}
    {{- if kindIs "bool" $host.pid }}
    hostPID: {{ $host.pid }}
    {{- end }}
    {{- with include "gpucollect.placement" $own }}{{ trim . | nindent 4 }}{{ end }}
    {{- with $own.claimTemplate }}
    resourceClaims:
      - name: cards
        resourceClaimTemplateName: {{ . }}
    {{- end }}
    {{- with kindIs "slice" $own.tolerations | ternary $own.tolerations .role.tolerations }}
    tolerations: {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with .role.priorityClassName }}
    priorityClassName: {{ . | quote }}
    {{- end }}
    {{- with $image.pullSecrets }}
    imagePullSecrets:
      {{- range . }}
      - name: {{ . | quote }}
      {{- end }}
    {{- end }}
    {{- if $packages }}
    initContainers:
      # With --user, pip takes the image's gpucollect as installed, and fetches no namesake.
      - name: plugins
        image: {{ $reference | quote }}
        imagePullPolicy: {{ $image.pullPolicy }}
        command: [python, -m, pip, install, --user, --no-cache-dir, --no-warn-script-location]
        args: {{- concat ($values.plugins.pipArgs | default list) ($own.pipArgs | default list) $packages | toYaml | nindent 10 }}
        env: {{- concat (list $userBase (dict "name" "TMPDIR" "value" "/plugins")) $extraEnv | toYaml | nindent 10 }}
        volumeMounts: {{- append $extraMounts (dict "name" "plugins" "mountPath" "/plugins") | toYaml | nindent 10 }}
        resources: {{- toYaml $resources | nindent 10 }}
        securityContext: {{- include "gpucollect.security" (dict "isRoot" false) | nindent 10 }}
    {{- end }}
    containers:
      - name: gpucollect
        image: {{ $reference | quote }}
        imagePullPolicy: {{ $image.pullPolicy }}
        args: {{- concat $args (.role.extraArgs | default list) | toYaml | nindent 10 }}
        env:
          - name: NODE_NAME
            valueFrom:
              fieldRef:
                fieldPath: spec.nodeName
          {{- with concat $env $extraEnv }}{{ toYaml . | nindent 10 }}{{ end }}
        ports:
          - name: metrics
            containerPort: 19400
        readinessProbe:
          httpGet: {path: /-/ready, port: metrics, scheme: {{ upper $scheme }}}
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /-/healthy, port: metrics, scheme: {{ upper $scheme }}}
          timeoutSeconds: 10
          periodSeconds: 30
        {{- if $own.claimTemplate }}
        {{- $resources = set (deepCopy $resources) "claims" (append ($resources.claims | default list) (dict "name" "cards")) }}
        {{- end }}
        resources: {{- toYaml $resources | nindent 10 }}
        securityContext: {{- include "gpucollect.security" $security | nindent 10 }}
        {{- with $mounts }}
        volumeMounts: {{- toYaml . | nindent 10 }}
        {{- end }}
    {{- with $volumes }}
    volumes: {{- toYaml . | nindent 6 }}
    {{- end }}
{{- end }}
