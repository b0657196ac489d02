image:
  # Required: where you pushed the image that packaging/Containerfile builds.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  # For example [{name: registry-login}].
  pullSecrets: []

# Required: the name of a Secret in the release's namespace, with these keys.
#   SANDLOT_CLUSTER_KEY    32 characters or more. Never change it: stored secrets are sealed with it.
#   SANDLOT_ADMIN_KEY      The admin's API key.
#   SANDLOT_DATABASE_URL   postgres://USER:PASSWORD@HOST/DATABASE?sslmode=verify-full
#   AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY   Unless the nodes have an identity that the object store accepts.
# Replicas of the API get only the cluster's key and the database's URL. Pods read it when they start.
existingSecret: ""

# Required: the URL that clients use, such as https://sandlot.example.com.
publicUrl: ""
# Required: previews are served at *.previewDomain, such as preview.example.net.
previewDomain: ""

objectStore:
  # Required: s3://BUCKET or s3://BUCKET/PREFIX, for snapshots, paused sandboxes and images.
  url: ""
  # The URL of an S3-compatible server; empty for Amazon's. An http:// one is used without TLS.
  endpoint: ""
  region: us-east-1

# Settings of both roles, named as in a configuration file (docs/configuration.md): {retention: 7d, log_json: true}.
# They are plain variables of the pods, so give a secret through `env` with `valueFrom`.
settings: {}

api:
  replicas: 2
  # How many replicas a drain may take at once.
  maxUnavailable: 1
  service:
    type: ClusterIP
    port: 7878
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  # Settings of this role alone, which win over those above.
  settings: {}
  # The rest go into the pod as they are. A volume can bring the database's authority, for `sslrootcert`.
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

node:
  # On each host's own address. It speaks only mutual TLS, and the replicas must be able to reach it.
  port: 7879
  # The host's directory for `data` and `cache`, which share one mount so that images are linked and not copied.
  # It must not be mounted nodev or noexec. Two releases on one host need different directories and ports.
  hostPath: /var/lib/sandlot
  # A node that is silent for this long is lost, and its running sandboxes end.
  lease: 60s
  # How long a start may take. A host's first builds the default image.
  startupSeconds: 1800
  # How many hosts an upgrade takes at once. Their sandboxes keep running, but cannot be reached meanwhile.
  maxUnavailable: 1
  # For an identity that the object store accepts, such as eks.amazonaws.com/role-arn.
  serviceAccountAnnotations: {}
  # These cover the daemon alone. Sandboxes run outside the pod, where the scheduler does not count them, so give
  # Sandlot hosts of its own, with `nodeSelector` and a taint.
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  # Settings of this role alone, which win over those above: {backend: gvisor, pool: 8, max_sandboxes: 200}.
  settings: {}
  # The rest go into the pod as they are.
  env: []
  volumes: []
  volumeMounts: []
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""

# Routes the host of publicUrl and *.previewDomain to the API. The controller must pass Host on, allow upgrades, and
# neither buffer nor limit bodies. Its access log would hold preview names, which are credentials.
ingress:
  enabled: false
  className: ""
  annotations: {}
  # Secrets with the certificates of the two, which may be one. Without them the controller's default applies.
  apiTlsSecret: ""
  previewTlsSecret: ""
