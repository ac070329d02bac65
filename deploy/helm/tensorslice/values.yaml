image:
  # Required: where you pushed the image that the repository's Dockerfile builds.
  repository: ""
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Ignored while autoscaling is enabled.
replicas: 2

# The directory that all replicas serve. Replicas on several nodes need a volume that is
# ReadOnlyMany or ReadWriteMany, and uploads need flock to work across those nodes.
data:
  # The claim that holds your tensors. If empty, the chart makes one, and keeps it on uninstall.
  existingClaim: ""
  newClaim:
    size: 100Gi
    accessMode: ReadWriteMany
    storageClass: ""
  # A directory within the volume, to serve in place of all of it.
  subPath: ""
  # Accept uploads. Otherwise the volume is mounted read-only.
  writable: false
  # Promise that the served files never change, so that copies of them agree on versions.
  immutable: false
  # The most that all uploads together may take, such as 80GiB.
  quota: ""
  # pread suits network file systems, and map suits a local disk.
  readMode: pread
  # Files to serve as one array or group, each as NAME=GLOB:AXIS, such as "era5=daily/*:time".
  joins: []

# A bucket or a URL to serve in place of that directory. The pods then need no volume.
bucket:
  # Such as s3://BUCKET/PREFIX or https://HOST/PATH.
  url: ""
  # A secret whose keys become variables: AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY. Without one,
  # access is by the web identity of serviceAccountName, or anonymous.
  secretName: ""
  region: ""
  # For a store that is not Amazon's, such as http://minio.storage:9000.
  endpoint: ""

tls:
  # A secret with tls.crt and tls.key. Changes to it take effect without a restart.
  secretName: ""
  # Admit only clients with a certificate that the secret's ca.crt has signed.
  requireClientCertificate: false

tokens:
  # A secret whose key `tokens` has one "TOKEN read-only" or "TOKEN read-write" a line. Changes to
  # it take effect without a restart.
  secretName: ""

# Zarr, slices and the page, on port 8080 of both Services, with the same TLS and tokens.
http:
  enabled: false
  # The names that clients use, beside the Services' own: that of an Ingress, say.
  hosts: []
  # The sites whose pages may read, such as https://viewer.example.org.
  origins: []

server:
  logLevel: info
  logFormat: json
  # Clients look the headless Service up again when a connection ends, so this is how long a new
  # replica can go unused.
  maxConnectionAgeSeconds: 60
  # How long a replica that is told to stop goes on taking calls, while its endpoints are removed.
  shutdownDelaySeconds: 5
  # How long running calls get after that.
  shutdownGraceSeconds: 20
  # Room for spooled inputs, on the node's disk. A whole number of units also sets --spool-limit.
  tempSize: 10Gi
  # Further flags, which win over the settings above: ["--stall-timeout=120"].
  extraArgs: []
  extraEnv: []

# The CPU limit sets the server's threads, and half of the memory limit is its budget for calls.
resources:
  requests:
    cpu: "2"
    memory: 2Gi
  limits:
    cpu: "2"
    memory: 2Gi

# The ordinary Service. The headless one always uses the server's own ports.
service:
  type: ClusterIP
  port: 50051
  annotations: {}

# By CPU alone: cached pages count as a pod's memory, so that figure says nothing about load.
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetCpuPercent: 70

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

# Set runAsUser or supplementalGroups to whoever may read your files. An fsGroup would make
# Kubernetes change their owner, so the chart sets one only for a claim of its own.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

serviceAccountName: ""
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
