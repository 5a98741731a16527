# Build the image from the project's Dockerfile, and push it where the cluster can pull it.
image:
  repository: chproxy-dedup
  tag: "" # empty for the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2

# The policy file, as docs/policy.md describes it. The chart sets the listen
# addresses, the drain times and the spool's folder and total size over it.
# Running pods pick up a change by themselves.
policy:
  version: 1
  listen:
    # Narrow this to the networks of your clients. kubectl port-forward connects from loopback.
    allow_networks: [127.0.0.1/32, "::1/128", 10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16]
  upstreams:
    - {native: "clickhouse:9000", http: "http://clickhouse:8123"}
  # catalog: {user: proxy, password_env: CATALOG_PASSWORD}
  tables:
    - {match: "*.*", freshness: exact}

# The environment variables that the policy names in password_env: those of a
# Secret that you manage, and those from which the chart makes one.
existingSecret: ""
passwords: {} # as in {CATALOG_PASSWORD: …}

# Secrets with certificates. Each is mounted at /etc/chproxy-dedup-tls/NAME.
tlsSecrets: []

drain:
  # A stopping pod takes new clients for this long, which must outlast its
  # removal from the endpoints and from any load balancer.
  delaySeconds: 15
  # Running statements then get this long to finish.
  timeoutSeconds: 30

# Large inserts wait here for their token.
spool:
  sizeGiB: 16
  storageClassName: "" # empty for an emptyDir on the node's disk

service:
  type: ClusterIP
  annotations: {}
  nativePort: 9001
  httpPort: 8124

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# Keep the memory limit at about twice the policy's limits.memory_bytes.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}

extraArgs: [] # as in [--log-format, json]
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
