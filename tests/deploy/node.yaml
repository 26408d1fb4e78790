# The values with which tests/deploy/node runs the chart: local images, and requests that one small machine can meet.

image: { repository: hectare-test, tag: latest, pullPolicy: Never }
coordinator:
  resources: { requests: { cpu: 50m, memory: 128Mi } }
etcd:
  image: docker.io/library/hectare-test-etcd:test
  resources: { requests: { cpu: 50m, memory: 128Mi } }
poolDefaults:
  resources: { requests: { cpu: 50m, memory: 128Mi } }
  slots: 16
  autoscaler: { maxReplicas: 3, tasksPerWorker: 16, scaleDownAfterSeconds: 15 }
  volumes: [{ name: shared, persistentVolumeClaim: { claimName: shared } }]
  volumeMounts: [{ name: shared, mountPath: /shared }]
  cliConfig: |
    provider_installation {
      filesystem_mirror { path = "/shared/mirror" }
    }
