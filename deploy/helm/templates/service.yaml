apiVersion: v1
kind: Service
metadata:
  name: {{ include "gpucollect.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "gpucollect.selector" . | nindent 4 }}
  ports:
    - name: metrics
      port: 19400
      targetPort: metrics
{{- if .Values.tls.secretName }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpucollect.name" . }}-web
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
data:
  web.yml: |
    tls_server_config:
      cert_file: tls.crt
      key_file: tls.key
{{- end }}
