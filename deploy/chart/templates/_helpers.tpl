{{/* What the chart's objects share. A "part" is a dict: root, component, name, values, and for a worker pool. */}}

{{- define "hectare.name" -}}
{{ contains "hectare" .Release.Name | ternary .Release.Name (printf "%s-hectare" .Release.Name) }}
{{- end }}

{{- define "hectare.secret" -}}
{{- $root := index . 0 }}{{ $key := index . 1 -}}
{{ get $root.Values.secrets $key | default (printf "%s-%s" (include "hectare.name" $root) (kebabcase $key)) }}
{{- end }}

{{- define "hectare.coordinatorHost" -}}
{{ include "hectare.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The host names of the bundled etcd's members, separated by blanks. */}}
{{- define "hectare.etcdHosts" -}}
{{- $name := printf "%s-etcd" (include "hectare.name" .) }}{{ $hosts := list }}
{{- range $index := until (int .Values.etcd.replicas) }}
{{- $hosts = append $hosts (printf "%s-%d.%s.%s.svc.%s" $name $index $name $.Release.Namespace $.Values.clusterDomain) }}
{{- end }}
{{- join " " $hosts }}
{{- end }}

{{- define "hectare.selector" -}}
app.kubernetes.io/name: hectare
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- with .pool }}
pool: {{ quote . }}
{{- end }}
{{- end }}

{{- define "hectare.metadata" -}}
name: {{ .name }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "hectare.selector" . | nindent 2 }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* With the part's metricsPort, and as `settings` whatever must restart its pods when it changes. */}}
{{- define "hectare.podMetadata" -}}
labels:
  {{- include "hectare.selector" . | nindent 2 }}
  {{- with .values.podLabels }}{{ toYaml . | nindent 2 }}{{ end }}
annotations:
  {{- $own := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .metricsPort) }}
  {{- with .settings }}{{ $_ := set $own "checksum/settings" (toJson . | sha256sum) }}{{ end }}
  {{- mergeOverwrite $own .values.podAnnotations | toYaml | nindent 2 }}
{{- end }}

{{/* All of a pod's spec but its containers and volumes. */}}
{{- define "hectare.podSettings" -}}
enableServiceLinks: false
automountServiceAccountToken: {{ dig "serviceAccount" "automount" false .values }}
{{- with .values.serviceAccount }}
serviceAccountName: {{ .name | default $.name }}
{{- end }}
securityContext:
  runAsNonRoot: true
  seccompProfile: { type: RuntimeDefault }
  {{- with .root.Values.runAsUser }}
  runAsUser: {{ int64 . }}
  runAsGroup: {{ int64 . }}
  fsGroup: {{ int64 . }}
  {{- end }}
  fsGroupChangePolicy: OnRootMismatch
topologySpreadConstraints:
  {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
  - topologyKey: {{ . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "hectare.selector" $ | nindent 8 }}
  {{- end }}
{{- $plain := pick .values "nodeSelector" "tolerations" "affinity" "priorityClassName" "terminationGracePeriodSeconds" }}
{{- range $key, $value := set $plain "imagePullSecrets" .root.Values.imagePullSecrets }}
{{- with $value }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "hectare.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* What the containers of coordinators and workers have in common. */}}
{{- define "hectare.container" -}}
name: {{ .component }}
{{- with .root.Values.image }}
image: "{{ .repository }}:{{ .tag | default $.root.Chart.AppVersion }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{ include "hectare.restricted" . }}
resources: {{ toJson .values.resources }}
envFrom: {{ toJson .values.envFrom }}
terminationMessagePolicy: FallbackToLogsOnError
readinessProbe:
  httpGet: { path: /health/ready, port: metrics }
  periodSeconds: 3
  timeoutSeconds: 3
# Patient, since a restart ends calls that may be about to succeed.
livenessProbe:
  httpGet: { path: /health/live, port: metrics }
  timeoutSeconds: 10
  failureThreshold: 12
{{- end }}

{{/* A variable from a Secret: its name, the Secret and the key. */}}
{{- define "hectare.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: { name: {{ index . 1 | quote }}, key: {{ index . 2 }} }
{{- end }}

{{/* One of a StatefulSet's claims: its name, and its size and storageClass. */}}
{{- define "hectare.claim" -}}
- metadata: { name: {{ index . 0 }} }
  spec:
    accessModes: [ReadWriteOnce]
    {{- with index . 1 }}
    resources: { requests: { storage: {{ quote .size }} } }
    {{- with .storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    {{- end }}
{{- end }}

{{/* A part's service account and disruption budget. */}}
{{- define "hectare.companions" -}}
{{- if and .values.serviceAccount (not .values.serviceAccount.name) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "hectare.metadata" . | nindent 2 }}
  annotations: {{ toJson .values.serviceAccount.annotations }}
{{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hectare.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "hectare.selector" . | nindent 6 }}
{{- end }}

{{/* The start of a part's network policy, up to the rule for its metrics. More rules for ingress may follow. */}}
{{- define "hectare.networkPolicy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "hectare.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "hectare.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .values.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{ port: {{ .metricsPort }} }]
      from: {{ toJson .root.Values.networkPolicy.scrapers }}
{{- end }}

{{/* A peer in a network policy: the root, and a component. */}}
{{- define "hectare.peer" -}}
{{- $labels := include "hectare.selector" (dict "root" (index . 0) "component" (index . 1)) | fromYaml }}
{{- dict "podSelector" (dict "matchLabels" $labels) | toJson }}
{{- end }}

{{/* Without the authority's key. */}}
{{- define "hectare.etcdTlsVolume" -}}
- name: etcd-tls
  secret:
    secretName: {{ include "hectare.secret" (list . "etcdTls") | quote }}
    items: [{ key: ca.crt, path: ca.crt }, { key: tls.crt, path: tls.crt }, { key: tls.key, path: tls.key }]
{{- end }}
