# Values that use every part of the chart which its defaults leave out.

imagePullSecrets: [{ name: registry }]
coordinator:
  runners: { slots: 16, memory: 6Gi, cpuSeconds: 7200 }
  replicas: 3
  config: |
    rule "prod" {
      states    = ["prod*"]
      approvals = 1
    }
  hosts: [hectare.example.com, 192.0.2.1]
  service: { type: LoadBalancer, port: 443, annotations: { example.com/internal: "true" } }
  args: [--blobs=/blobs]
  env: [{ name: HECTARE_LOG, value: debug }]
  volumes: [{ name: blobs, persistentVolumeClaim: { claimName: blobs } }]
  volumeMounts: [{ name: blobs, mountPath: /blobs }]
  serviceAccount: { name: existing }
poolDefaults:
  autoscaler: { enabled: true }
  cliConfig: |
    provider_installation {
      network_mirror { url = "https://mirror.example.com/" }
    }
pools:
  default: null
  "123":
    replicas: 0
    tokenAudience: hectare
    autoscaler: { enabled: false }
  prod:
    memory: 6G
    tokenSecret: prod-workers
    serviceAccount: { annotations: { eks.amazonaws.com/role-arn: "arn:aws:iam::111111111111:role/prod" }, automount: true }
    envFrom: [{ secretRef: { name: prod-credentials } }]
    nodeSelector: { team: prod }
    tolerations: [{ key: prod, operator: Exists }]
    podLabels: { azure.workload.identity/use: "true" }
    podAnnotations: { karpenter.sh/do-not-disrupt: "true" }
    workVolume: { storageClass: fast }
    providerCache: { existingClaim: providers }
    egress: [{ ports: [{ port: 443 }] }]
networkPolicy:
  submitters: [{ namespaceSelector: { matchLabels: { team: ci } } }]
  scrapers: [{ namespaceSelector: { matchLabels: { team: monitoring } } }]
