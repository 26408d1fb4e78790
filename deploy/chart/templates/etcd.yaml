{{- /* The bundled etcd. Workers run their submitters' code in the same network, so it asks all for a certificate. */}}
{{- if not .Values.etcd.endpoints }}
{{- $values := .Values.etcd }}
{{- $name := printf "%s-etcd" (include "hectare.name" .) }}
{{- $part := dict "root" . "component" "etcd" "name" $name "values" $values "metricsPort" 2381 }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace $name }}
{{- if ne (get .metadata.annotations "members") (toString $values.replicas) }}
{{- fail "etcd.replicas is fixed at install: to change it, restore a backup into a new release" }}
{{- end }}
{{- end }}
{{- $members := list }}
{{- range include "hectare.etcdHosts" . | splitList " " }}
{{- $members = append $members (printf "%s=https://%s:2380" (splitList "." . | first) .) }}
{{- end }}
{{- $host := printf "$(POD_NAME).%s.%s.svc.%s" $name .Release.Namespace .Values.clusterDomain }}
{{- $membership := list "--name=$(POD_NAME)" "--data-dir=/var/lib/etcd/data" (printf "--initial-cluster=%s" (join "," $members)) (printf "--initial-advertise-peer-urls=https://%s:2380" $host) }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "hectare.metadata" $part | nindent 2 }}
  annotations: { members: {{ quote $values.replicas }} }
spec:
  replicas: {{ $values.replicas }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  # Until no DNS cache has a restarted member's old address, the next one must not go.
  minReadySeconds: 35
  selector:
    matchLabels: {{- include "hectare.selector" $part | nindent 6 }}
  template:
    metadata: {{- include "hectare.podMetadata" $part | nindent 6 }}
    spec:
      {{- include "hectare.podSettings" $part | nindent 6 }}
      {{- if $values.restoreFrom }}
      initContainers:
        - name: restore
          {{- include "hectare.etcdContainer" $part | nindent 10 }}
          command: [etcdutl, snapshot, restore, /backup/snapshot.db]
          args: {{- toYaml $membership | nindent 12 }}
          volumeMounts:
            - { name: data, mountPath: /var/lib/etcd }
            - { name: backup, mountPath: /backup, readOnly: true }
      {{- end }}
      containers:
        - name: etcd
          {{- include "hectare.etcdContainer" $part | nindent 10 }}
          command: [etcd]
          args:
            {{- toYaml $membership | nindent 12 }}
            - --advertise-client-urls=https://{{ $host }}:2379
            - --listen-client-urls=https://0.0.0.0:2379
            - --listen-peer-urls=https://0.0.0.0:2380
            - --listen-metrics-urls=http://0.0.0.0:2381
            - --quota-backend-bytes={{ int64 $values.quotaBytes }}
            - --auto-compaction-retention=1h
            {{- range list "--" "--peer-" }}
            - {{ . }}client-cert-auth
            - {{ . }}trusted-ca-file=/etc/etcd/tls/ca.crt
            - {{ . }}cert-file=/etc/etcd/tls/tls.crt
            - {{ . }}key-file=/etc/etcd/tls/tls.key
            {{- end }}
          ports:
            - { name: client, containerPort: 2379 }
            - { name: peer, containerPort: 2380 }
            - { name: metrics, containerPort: 2381 }
          # A full etcd is still needed: to be read, and to be emptied.
          readinessProbe:
            httpGet: { path: "/health?exclude=NOSPACE", port: metrics }
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            tcpSocket: { port: peer }
            failureThreshold: 30
          volumeMounts:
            - { name: data, mountPath: /var/lib/etcd }
            - { name: etcd-tls, mountPath: /etc/etcd/tls }
      volumes:
        {{- include "hectare.etcdTlsVolume" . | nindent 8 }}
        {{- with $values.restoreFrom }}
        - {{ merge (dict "name" "backup") . | toJson }}
        {{- end }}
  volumeClaimTemplates: {{- include "hectare.claim" (list "data" $values.volume) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "hectare.metadata" $part | nindent 2 }}
spec:
  clusterIP: None
  # Members must find each other to become ready.
  publishNotReadyAddresses: true
  selector: {{- include "hectare.selector" $part | nindent 4 }}
  ports:
    - { name: client, port: 2379 }
    - { name: peer, port: 2380 }
{{- include "hectare.companions" $part }}
{{- if .Values.networkPolicy.enabled }}
---
{{ include "hectare.networkPolicy" $part }}
    - ports: [{ port: 2379 }]
      from: [{{ include "hectare.peer" (list . "coordinator") }}]
    - ports: [{ port: 2380 }]
      from: [{{ include "hectare.peer" (list . "etcd") }}]
{{- end }}
{{- end }}

{{- define "hectare.etcdContainer" -}}
image: {{ quote .values.image }}
{{ include "hectare.restricted" . }}
resources: {{ toJson .values.resources }}
env:
  - name: POD_NAME
    valueFrom: { fieldRef: { fieldPath: metadata.name } }
{{- end }}
