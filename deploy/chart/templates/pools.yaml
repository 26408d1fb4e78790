{{- /* The pools of workers. Each is a StatefulSet, so that a worker comes back to the results that it could not deliver. */}}
{{- range $pool, $given := .Values.pools }}
{{- if not (kindIs "invalid" $given) }}
{{- $values := mergeOverwrite (deepCopy $.Values.poolDefaults) $given }}
{{- $name := printf "%s-pool-%s" (include "hectare.name" $) $pool }}
{{- if gt (len $name) 52 }}
{{- fail (printf "%s is over the 52 characters of a StatefulSet's name: shorten the release's or the pool's" $name) }}
{{- end }}
{{- $part := dict "root" $ "component" "worker" "pool" $pool "name" $name "values" $values "metricsPort" 7421 "settings" $values.cliConfig }}
{{- $isScaled := and $values.autoscaler.enabled (not $.Values.etcd.restoreFrom) }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hectare.metadata" $part | nindent 2 }}
spec:
  {{- if not $isScaled }}
  replicas: {{ if $.Values.etcd.restoreFrom }}0{{ else }}{{ $values.replicas }}{{ end }}
  {{- end }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "hectare.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "hectare.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "hectare.podSettings" $part | nindent 6 }}
      containers:
        - {{- include "hectare.container" $part | nindent 10 }}
          args:
            - hectare-worker
            - --name=$(POD_NAME)
            - --pool={{ $pool }}
            - --work-dir=/var/lib/hectare
            - --slots={{ $values.slots }}
            {{- with $values.memory }}
            - --memory={{ . }}
            {{- end }}
            - "--metrics-listen=[::]:7421"
            - --log-format={{ $.Values.logFormat }}
            {{- with $values.args }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: metrics, containerPort: 7421 }
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - { name: HOME, value: /home/hectare }
            - { name: HECTARE_COORDINATOR, value: "https://{{ include "hectare.coordinatorHost" $ }}:{{ $.Values.coordinator.service.port }}" }
            - { name: HECTARE_CA_CERT, value: /etc/hectare/ca/ca.crt }
            {{- if $values.tokenAudience }}
            - { name: HECTARE_WORKER_TOKEN_FILE, value: /var/run/hectare/token }
            {{- else }}
            {{- $tokens := $values.tokenSecret | default (include "hectare.secret" (list $ "tokens")) }}
            {{- include "hectare.fromSecret" (list "HECTARE_WORKER_TOKEN" $tokens "worker") | nindent 12 }}
            {{- end }}
            {{- if $values.cliConfig }}
            - { name: TF_CLI_CONFIG_FILE, value: /etc/hectare/cli/cli.tfrc }
            {{- end }}
            {{- with $values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            - { name: work, mountPath: /var/lib/hectare }
            - { name: cache, mountPath: /var/cache/hectare }
            - { name: tmp, mountPath: /tmp }
            - { name: home, mountPath: /home/hectare }
            - { name: ca, mountPath: /etc/hectare/ca }
            {{- if $values.cliConfig }}
            - { name: cli, mountPath: /etc/hectare/cli }
            {{- end }}
            {{- if $values.tokenAudience }}
            - { name: token, mountPath: /var/run/hectare }
            {{- end }}
            {{- with $values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: home, emptyDir: {} }
        - name: ca
          secret:
            secretName: {{ include "hectare.secret" (list $ "tls") | quote }}
            items: [{ key: ca.crt, path: ca.crt }]
        {{- if $values.cliConfig }}
        - { name: cli, configMap: { name: {{ $name }} } }
        {{- end }}
        {{- with $values.tokenAudience }}
        - name: token
          projected:
            sources: [{ serviceAccountToken: { path: token, audience: {{ quote . }}, expirationSeconds: 3600 } }]
        {{- end }}
        {{- with $values.providerCache.existingClaim }}
        - { name: cache, persistentVolumeClaim: { claimName: {{ quote . }} } }
        {{- end }}
        {{- with $values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
  volumeClaimTemplates:
    {{- include "hectare.claim" (list "work" $values.workVolume) | nindent 4 }}
    {{- if not $values.providerCache.existingClaim }}
    {{- include "hectare.claim" (list "cache" $values.providerCache) | nindent 4 }}
    {{- end }}
{{- include "hectare.companions" $part }}

{{- with $values.cliConfig }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hectare.metadata" $part | nindent 2 }}
data:
  cli.tfrc: {{ toJson . }}
{{- end }}

{{- if $isScaled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{- include "hectare.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: StatefulSet, name: {{ $name }} }
  minReplicas: {{ $values.autoscaler.minReplicas }}
  maxReplicas: {{ $values.autoscaler.maxReplicas }}
  # The first makes a pool grow, and the second keeps a busy one from shrinking.
  metrics:
    {{- range list "hectare_tasks_waiting" "hectare_tasks_running" }}
    - type: External
      external:
        metric:
          name: {{ . }}
          selector: { matchLabels: { pool: {{ quote $pool }} } }
        target: { type: AverageValue, averageValue: {{ $values.autoscaler.tasksPerWorker | int64 | quote }} }
    {{- end }}
  behavior:
    scaleDown: { stabilizationWindowSeconds: {{ $values.autoscaler.scaleDownAfterSeconds }} }
{{- end }}

{{- if $.Values.networkPolicy.enabled }}
---
{{ include "hectare.networkPolicy" $part }}
  {{- with $values.egress }}
  egress:
    - ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - ports: [{ port: 7420 }]
      to: [{{ include "hectare.peer" (list $ "coordinator") }}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
