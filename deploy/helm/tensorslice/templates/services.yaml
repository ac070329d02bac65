# One address, for proxies and occasional callers. It pins each connection to one replica.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tensorslice.name" . }}
  labels: {{- include "tensorslice.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "tensorslice.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}
    {{- if .Values.http.enabled }}
    - {name: http, port: 8080, targetPort: http}
    {{- end }}
---
# The address of every ready replica, for clients that balance their calls. Only this Service has
# the metrics, which no token protects.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "tensorslice.name" . }}-headless
  labels:
    {{- include "tensorslice.labels" . | nindent 4 }}
    app.kubernetes.io/component: headless
spec:
  clusterIP: None
  selector: {{- include "tensorslice.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 50051, targetPort: grpc}
    - {name: metrics, port: 9090, targetPort: metrics}
    {{- if .Values.http.enabled }}
    - {name: http, port: 8080, targetPort: http}
    {{- end }}
