{{- if and .Values.nvidia.enabled (eq (toString .Values.nvidia.injection) "dra") }}
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: {{ include "gpucollect.name" . }}-nvidia
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "gpucollect.labels" . | nindent 4 }}
spec:
  spec:
    devices:
      requests:
        - name: cards
          exactly:
            deviceClassName: gpu.nvidia.com
            allocationMode: All
            # The cards stay free for others, and those in use are included.
            adminAccess: true
{{- end }}
