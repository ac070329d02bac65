{{- if not (or .Values.data.existingClaim .Values.bucket.url) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "tensorslice.name" . }}
  labels: {{- include "tensorslice.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.data.newClaim.accessMode }}]
  {{- with .Values.data.newClaim.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.data.newClaim.size }}
{{- end }}
