{{- /* The coordinators. One leads, and the others pass connections on to it, so the Service may pick any.
All of them host runners. */}}
{{- $values := .Values.coordinator }}
{{- $name := include "hectare.name" . }}
{{- $part := dict "root" . "component" "coordinator" "name" (printf "%s-coordinator" $name) "values" $values "metricsPort" 7421 "settings" (list $values.hosts $values.config) }}
{{- $endpoints := .Values.etcd.endpoints }}
{{- if not $endpoints }}
{{- range include "hectare.etcdHosts" . | splitList " " }}{{ $endpoints = append $endpoints (printf "https://%s:2379" .) }}{{ end }}
{{- end }}
{{- $showsCertificate := or (not .Values.etcd.endpoints) .Values.secrets.etcdTls }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "hectare.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  # A leader hands its runs over only to one that is waiting already.
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "hectare.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "hectare.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "hectare.podSettings" $part | nindent 6 }}
      containers:
        - {{- include "hectare.container" $part | nindent 10 }}
          args:
            - hectare-coordinator
            - "--listen=[::]:7420"
            - --advertise=$(POD_IP)
            - "--metrics-listen=[::]:7421"
            - --log-format={{ .Values.logFormat }}
            - --tls-cert=/etc/hectare/tls/tls.crt
            - --tls-key=/etc/hectare/tls/tls.key
            - --etcd={{ join "," $endpoints }}
            - --etcd-quota={{ int64 .Values.etcd.quotaBytes }}
            {{- if $showsCertificate }}
            - --etcd-ca=/etc/hectare/etcd/ca.crt
            - --etcd-cert=/etc/hectare/etcd/tls.crt
            - --etcd-key=/etc/hectare/etcd/tls.key
            {{- end }}
            {{- if .Values.etcd.userSecret }}
            - --etcd-user=$(ETCD_USER)
            {{- end }}
            {{- if $values.config }}
            - --config=/etc/hectare/config/coordinator.hcl
            {{- end }}
            {{- with $values.runners.slots }}
            - --max-active-runs={{ . }}
            {{- end }}
            {{- with $values.runners.memory }}
            - --runner-memory={{ . }}
            {{- end }}
            {{- with $values.runners.cpuSeconds }}
            - --runner-cpu-time={{ int64 . }}
            {{- end }}
            {{- with $values.args }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: api, containerPort: 7420 }
            - { name: metrics, containerPort: 7421 }
          env:
            - name: POD_IP
              valueFrom: { fieldRef: { fieldPath: status.podIP } }
            # By these a standby reaches the leader, to host runners for it.
            - { name: HECTARE_COORDINATOR, value: "https://{{ include "hectare.coordinatorHost" . }}:{{ $values.service.port }}" }
            - { name: HECTARE_CA_CERT, value: /etc/hectare/tls/ca.crt }
            {{- $tokens := include "hectare.secret" (list . "tokens") }}
            {{- $stateKey := include "hectare.secret" (list . "stateKey") }}
            {{- include "hectare.fromSecret" (list "HECTARE_TOKEN" $tokens "admin") | nindent 12 }}
            {{- include "hectare.fromSecret" (list "HECTARE_WORKER_TOKEN" $tokens "worker") | nindent 12 }}
            {{- include "hectare.fromSecret" (list "HECTARE_STATE_KEY" $stateKey "key") | nindent 12 }}
            - name: HECTARE_OLD_STATE_KEYS
              valueFrom:
                secretKeyRef: { name: {{ quote $stateKey }}, key: old-keys, optional: true }
            {{- with .Values.etcd.userSecret }}
            {{- include "hectare.fromSecret" (list "ETCD_USER" . "username") | nindent 12 }}
            {{- include "hectare.fromSecret" (list "HECTARE_ETCD_PASSWORD" . "password") | nindent 12 }}
            {{- end }}
            {{- with $values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
            - { name: tls, mountPath: /etc/hectare/tls }
            {{- if $showsCertificate }}
            - { name: etcd-tls, mountPath: /etc/hectare/etcd }
            {{- end }}
            {{- if $values.config }}
            - { name: config, mountPath: /etc/hectare/config }
            {{- end }}
            {{- with $values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        - name: tls
          secret:
            secretName: {{ include "hectare.secret" (list . "tls") | quote }}
            items: [{ key: tls.crt, path: tls.crt }, { key: tls.key, path: tls.key }, { key: ca.crt, path: ca.crt }]
        {{- if $showsCertificate }}
        {{- include "hectare.etcdTlsVolume" . | nindent 8 }}
        {{- end }}
        {{- if $values.config }}
        - { name: config, configMap: { name: {{ $part.name }} } }
        {{- end }}
        {{- with $values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- with $values.config }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hectare.metadata" $part | nindent 2 }}
data:
  coordinator.hcl: {{ toJson . }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "hectare.metadata" (dict "root" . "component" "coordinator" "name" $name) | nindent 2 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "hectare.selector" $part | nindent 4 }}
  ports:
    - { name: api, port: {{ $values.service.port }}, targetPort: api }
{{- include "hectare.companions" $part }}
{{- if .Values.networkPolicy.enabled }}
---
{{ include "hectare.networkPolicy" $part }}
    - ports: [{ port: 7420 }]
      {{- with .Values.networkPolicy.submitters }}
      from:
        - {{ include "hectare.peer" (list $ "coordinator") }}
        - {{ include "hectare.peer" (list $ "worker") }}
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
