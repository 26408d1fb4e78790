# The chart's settings. docs/kubernetes.md explains them.

image:
  # Where you pushed the image of deploy/Dockerfile.
  repository: hectare
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# text or json.
logFormat: json
clusterDomain: cluster.local
# User and group of all pods. With null, the platform chooses them, as OpenShift does.
runAsUser: 10001

# Secrets of your own. For each that is empty, the chart makes one at install and keeps it through upgrades.
secrets:
  # Holds `key`, 32 bytes in base64; and `old-keys` while it is being replaced.
  stateKey: ""
  # Holds `admin` and `worker`.
  tokens: ""
  # Holds `tls.crt`, `tls.key` and `ca.crt`, for the coordinators' Service.
  tls: ""
  # The same, for etcd.
  etcdTls: ""

coordinator:
  # One leads. All of them host the runner processes that evaluate runs, so each one adds capacity.
  replicas: 2
  # For each replica; 0 or "" leaves the default.
  runners:
    # How many runs it evaluates at once: by default, 64.
    slots: 0
    # The budgets of one run: by default, half of the container's limit and an hour of CPU time.
    memory: ""
    cpuSeconds: 0
  # The names and addresses by which submitters reach it from outside, for the certificate that the chart makes.
  hosts: []
  service:
    type: ClusterIP
    port: 7420
    annotations: {}
  # The text of its file of issuers, grants and rules. A change replaces the pods one by one.
  config: ""
  # More flags for hectare-coordinator.
  args: []
  # A coordinator that cannot hand its applies over waits for their provider calls.
  terminationGracePeriodSeconds: 3600
  resources:
    requests: { cpu: 500m, memory: 1Gi }
  serviceAccount:
    # An account that exists already. By default the chart makes one, with these annotations.
    name: ""
    annotations: {}
    # Whether its token for the Kubernetes API is in the pod.
    automount: false
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

# Each pool by its name, with what differs from poolDefaults. `default: null` leaves that one out.
pools:
  default: {}

poolDefaults:
  replicas: 2
  # The worker's --slots, and its --memory: by default, half of the container's limit.
  slots: 256
  memory: ""
  # A Secret whose `worker` is a token for this pool alone. By default, the one for all pools.
  tokenSecret: ""
  # With this, the pool joins with its service account's token for that audience, and needs a grant in place of a Secret.
  tokenAudience: ""
  # The text of a CLI configuration, for a provider mirror.
  cliConfig: ""
  # Runs' files, and the results that no coordinator has stored yet. It outlives the worker.
  workVolume:
    size: 5Gi
    storageClass: ""
  providerCache:
    size: 10Gi
    storageClass: ""
    # One ReadWriteMany claim for all workers, in place of one each.
    existingClaim: ""
  # It needs an adapter that serves the coordinator's metrics as external metrics.
  autoscaler:
    enabled: false
    minReplicas: 1
    maxReplicas: 10
    # It adds workers until each has no more tasks waiting, or running, than this.
    tasksPerWorker: 100
    scaleDownAfterSeconds: 300
  # Longer than your slowest provider call. One that is cut off leaves its object in doubt.
  terminationGracePeriodSeconds: 3600
  resources:
    requests: { cpu: "1", memory: 4Gi }
    limits: { memory: 4Gi }
  # NetworkPolicy rules. With any, workers reach only those places, DNS and the coordinators.
  egress: []
  # These are as for the coordinator.
  args: []
  serviceAccount:
    name: ""
    annotations: {}
    automount: false
  env: []
  envFrom: []
  volumes: []
  volumeMounts: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

etcd:
  # With any, the chart runs no etcd. For https, secrets.etcdTls is the client's certificate, if one is needed.
  endpoints: []
  # A Secret with the `username` and `password` for those endpoints.
  userSecret: ""
  quotaBytes: 2147483648
  # The rest is for the bundled etcd. The number of its members is fixed at install.
  image: gcr.io/etcd-development/etcd:v3.5.21
  replicas: 3
  volume:
    size: 10Gi
    storageClass: ""
  # A volume that holds snapshot.db, such as {persistentVolumeClaim: {claimName: backup}}. A new etcd starts from it.
  # No worker runs while this is set.
  restoreFrom: {}
  resources:
    requests: { cpu: 250m, memory: 512Mi }
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may reach the coordinators, and the metrics ports. With none, all may.
  submitters: []
  scrapers: []
