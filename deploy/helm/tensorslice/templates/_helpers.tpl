{{/* Short enough for "-headless" to follow within a DNS label. */}}
{{- define "tensorslice.name" -}}
{{- $name := printf "%s-tensorslice" .Release.Name }}
{{- if contains "tensorslice" .Release.Name }}{{ $name = .Release.Name }}{{ end }}
{{- $name | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "tensorslice.selector" -}}
app.kubernetes.io/name: tensorslice
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "tensorslice.labels" -}}
{{ include "tensorslice.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The server's settings, as variables so that server.extraArgs can override any of them. */}}
{{- define "tensorslice.settings" -}}
LISTEN: 0.0.0.0:50051
METRICS_LISTEN: 0.0.0.0:9090
DATA: {{ .Values.bucket.url | default "/data" | quote }}
{{- if and .Values.bucket.url (or .Values.data.writable .Values.data.existingClaim) }}
{{- fail "bucket.url takes the volume's place, and is read-only: unset data.writable and data.existingClaim" }}
{{- end }}
TEMP_DIR: /var/tmp
{{- if regexMatch "^[0-9]+([kMGT]|[KMGT]i)?$" .Values.server.tempSize }}
SPOOL_LIMIT: {{ .Values.server.tempSize }}B
{{- end }}
READ_MODE: {{ .Values.data.readMode }}
LOG_LEVEL: {{ .Values.server.logLevel }}
LOG_FORMAT: {{ .Values.server.logFormat }}
MAX_CONNECTION_AGE: "{{ int .Values.server.maxConnectionAgeSeconds }}"
SHUTDOWN_DELAY: "{{ int .Values.server.shutdownDelaySeconds }}"
SHUTDOWN_GRACE: "{{ int .Values.server.shutdownGraceSeconds }}"
{{- if .Values.data.writable }}
WRITABLE: "1"
{{- end }}
{{- if .Values.data.immutable }}
IMMUTABLE: "1"
{{- end }}
{{- with .Values.data.joins }}
JOIN: {{ join ";" . | quote }}
{{- end }}
{{- with .Values.data.quota }}
QUOTA: {{ quote . }}
{{- end }}
{{- if .Values.http.enabled }}
{{- $hosts := .Values.http.hosts }}
{{- $name := include "tensorslice.name" . }}
{{- range $service := list $name (printf "%s-headless" $name) }}
{{- $local := printf "%s.%s" $service $.Release.Namespace }}
{{- $hosts = concat $hosts (list $service $local (printf "%s.svc" $local) (printf "%s.svc.cluster.local" $local)) }}
{{- end }}
HTTP_LISTEN: 0.0.0.0:8080
HTTP_HOST: {{ join ";" $hosts | quote }}
{{- with .Values.http.origins }}
HTTP_ORIGIN: {{ join ";" . | quote }}
{{- end }}
{{- end }}
{{- if .Values.tls.secretName }}
TLS_CERT: /etc/tensorslice/tls/tls.crt
TLS_KEY: /etc/tensorslice/tls/tls.key
{{- end }}
{{- if .Values.tls.requireClientCertificate }}
{{- $_ := required "tls.requireClientCertificate needs tls.secretName" .Values.tls.secretName }}
TLS_CLIENT_CA: /etc/tensorslice/tls/ca.crt
{{- end }}
{{- if .Values.tokens.secretName }}
TOKEN_FILE: /etc/tensorslice/tokens/tokens
{{- end }}
{{- end }}
