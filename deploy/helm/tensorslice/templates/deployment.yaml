{{- $name := include "tensorslice.name" . }}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository }}
{{- $podSecurity := deepCopy .Values.podSecurityContext }}
{{- if not (or .Values.data.existingClaim .Values.bucket.url) }}
{{- $podSecurity = merge $podSecurity (dict "fsGroup" 65532 "fsGroupChangePolicy" "OnRootMismatch") }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "tensorslice.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 25%
  selector:
    matchLabels: {{- include "tensorslice.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "tensorslice.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # The server reads its settings from TENSORSLICE_* variables, which service links also set.
      enableServiceLinks: false
      automountServiceAccountToken: false
      {{- with .Values.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext: {{- toYaml $podSecurity | nindent 8 }}
      # The server ends itself at most 10 s after its grace.
      terminationGracePeriodSeconds: {{ add .Values.server.shutdownDelaySeconds .Values.server.shutdownGraceSeconds 15 }}
      containers:
        - name: server
          image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- with .Values.server.extraArgs }}
          args: {{- toYaml . | nindent 12 }}
          {{- end }}
          env:
            {{- range $setting, $value := include "tensorslice.settings" . | fromYaml }}
            - name: TENSORSLICE_{{ $setting }}
              value: {{ quote $value }}
            {{- end }}
            {{- with .Values.bucket.region }}
            - {name: AWS_REGION, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.bucket.endpoint }}
            - {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.server.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.bucket.secretName }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9090}
            {{- if .Values.http.enabled }}
            - {name: http, containerPort: 8080}
            {{- end }}
          # Over HTTP, because Kubernetes' gRPC probes cannot use TLS.
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            {{- if not .Values.bucket.url }}
            - name: data
              mountPath: /data
              readOnly: {{ not .Values.data.writable }}
              {{- with .Values.data.subPath }}
              subPath: {{ quote . }}
              {{- end }}
            {{- end }}
            - {name: temp, mountPath: /var/tmp}
            {{- range $secret := list "tls" "tokens" }}
            {{- if (get $.Values $secret).secretName }}
            - {name: {{ $secret }}, mountPath: /etc/tensorslice/{{ $secret }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        {{- if not .Values.bucket.url }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.data.existingClaim | default $name | quote }}
            readOnly: {{ not .Values.data.writable }}
        {{- end }}
        - name: temp
          emptyDir:
            sizeLimit: {{ quote .Values.server.tempSize }}
        {{- range $secret := list "tls" "tokens" }}
        {{- with (get $.Values $secret).secretName }}
        - name: {{ $secret }}
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- end }}
      # A node's network link and page cache limit a replica, so replicas prefer nodes of their own.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "tensorslice.selector" . | nindent 14 }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
