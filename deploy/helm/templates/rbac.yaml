apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "gpucollect.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "gpucollect.name" . }}-{{ .Release.Namespace }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  {{- if .Values.rbac.dra }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceslices]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "gpucollect.name" . }}-{{ .Release.Namespace }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "gpucollect.name" . }}-{{ .Release.Namespace }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpucollect.name" . }}
    namespace: {{ .Release.Namespace | quote }}
