{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "tensorslice.name" . }}
  labels:
    {{- include "tensorslice.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # The dashboard and the alerts select job="tensorslice".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "tensorslice.selector" . | nindent 6 }}
      app.kubernetes.io/component: headless
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}
