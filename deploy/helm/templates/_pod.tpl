{{/*
The selector and pod template of one component. It takes root, component, role (the values with
schemas, extraArgs, tolerations and resources) and args, and optionally labels, env, hostPaths,
isRoot, privileged and spec (more of the pod's spec, as text).
*/}}
{{- define "gpucollect.workload" -}}
{{- $values := .root.Values -}}
{{- $image := printf "%s:%s" $values.image.repository ($values.image.tag | default .root.Chart.AppVersion) -}}
{{- $scheme := $values.tls.secretName | empty | ternary "http" "https" -}}
{{- $annotations := deepCopy $values.podAnnotations -}}
{{- if not $values.serviceMonitor.enabled -}}
{{- $_ := merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "19400" "prometheus.io/scheme" $scheme) -}}
{{- end -}}

{{- $args := concat (list "serve" "--in-cluster" "--web.listen-address=:19400") .args -}}
{{- range .role.schemas }}{{ $args = append $args (printf "--schema=%s" .) }}{{ end -}}
{{- $env := .env | default list -}}
{{- $volumes := $values.extraVolumes -}}
{{- $mounts := $values.extraVolumeMounts -}}
{{- range $name, $path := .hostPaths | default dict -}}
{{- $volumes = append $volumes (dict "name" $name "hostPath" (dict "path" $path "type" "Directory")) -}}
{{- $mounts = append $mounts (dict "name" $name "mountPath" (printf "/host/%s" $name) "readOnly" true) -}}
{{- end -}}
{{- if .restarts -}}
{{- $volumes = append $volumes (dict "name" "gpucollect-restarts" "emptyDir" (dict "medium" "Memory" "sizeLimit" "1Mi")) -}}
{{- $mounts = append $mounts (dict "name" "gpucollect-restarts" "mountPath" "/run/gpucollect") -}}
{{- end -}}
{{- with $values.tls.secretName -}}
{{- $args = append $args "--web.config.file=/etc/gpucollect/web.yml" -}}
{{- $sources := list (dict "secret" (dict "name" .)) (dict "configMap" (dict "name" (printf "%s-web" (include "gpucollect.name" $.root)))) -}}
{{- $volumes = append $volumes (dict "name" "web" "projected" (dict "sources" $sources)) -}}
{{- $mounts = append $mounts (dict "name" "web" "mountPath" "/etc/gpucollect" "readOnly" true) -}}
{{- end -}}
{{- $userBase := dict "name" "PYTHONUSERBASE" "value" "/plugins" -}}
{{- if $values.plugins.packages -}}
{{- $env = append $env $userBase -}}
{{- $volumes = append $volumes (dict "name" "plugins" "emptyDir" dict) -}}
{{- $mounts = append $mounts (dict "name" "plugins" "mountPath" "/plugins" "readOnly" true) -}}
{{- end -}}

selector:
  matchLabels:
    {{- include "gpucollect.selector" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
template:
  metadata:
    labels:
      {{- include "gpucollect.labels" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
      {{- with .labels }}{{ toYaml . | nindent 6 }}{{ end }}
    {{- with $annotations }}
    annotations: {{- toYaml . | nindent 6 }}
    {{- end }}
  spec:
    serviceAccountName: {{ include "gpucollect.name" .root }}
    enableServiceLinks: false
    {{- with .spec }}{{ trim . | nindent 4 }}{{ end }}
    {{- with .role.tolerations }}
    tolerations: {{- toYaml . | nindent 6 }}
    {{- end }}
    {{- with .role.priorityClassName }}
    priorityClassName: {{ . | quote }}
    {{- end }}
    {{- with $values.image.pullSecrets }}
    imagePullSecrets:
      {{- range . }}
      - name: {{ . | quote }}
      {{- end }}
    {{- end }}
    {{- if $values.plugins.packages }}
    initContainers:
      # With --user, pip takes the image's gpucollect as installed, and fetches no namesake.
      - name: plugins
        image: {{ $image | quote }}
        imagePullPolicy: {{ $values.image.pullPolicy }}
        command: [python, -m, pip, install, --user, --no-cache-dir, --no-warn-script-location]
        args: {{- concat $values.plugins.pipArgs $values.plugins.packages | toYaml | nindent 10 }}
        env: {{- concat (list $userBase (dict "name" "TMPDIR" "value" "/plugins")) $values.extraEnv | toYaml | nindent 10 }}
        volumeMounts: {{- append $values.extraVolumeMounts (dict "name" "plugins" "mountPath" "/plugins") | toYaml | nindent 10 }}
        resources: {{- toYaml .role.resources | nindent 10 }}
        securityContext: {{- include "gpucollect.security" (dict "isRoot" false) | nindent 10 }}
    {{- end }}
    containers:
      - name: gpucollect
        image: {{ $image | quote }}
        imagePullPolicy: {{ $values.image.pullPolicy }}
        args: {{- concat $args .role.extraArgs | toYaml | nindent 10 }}
        env:
          - name: NODE_NAME
            valueFrom:
              fieldRef:
                fieldPath: spec.nodeName
          {{- with concat $env $values.extraEnv }}{{ toYaml . | nindent 10 }}{{ end }}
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
        resources: {{- toYaml .role.resources | nindent 10 }}
        securityContext: {{- include "gpucollect.security" (dict "isRoot" (.isRoot | default false) "privileged" .privileged) | nindent 10 }}
        {{- with $mounts }}
        volumeMounts: {{- toYaml . | nindent 10 }}
        {{- end }}
    {{- with $volumes }}
    volumes: {{- toYaml . | nindent 6 }}
    {{- end }}
{{- end }}
