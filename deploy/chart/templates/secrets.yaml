{{- /* The Secrets that the values do not name. Each is made once, and read back from the cluster at an upgrade. */}}
{{- $parts := dict }}{{ $kept := dict }}
{{- range list "stateKey" "tokens" "tls" "etcdTls" }}
{{- if not (get $.Values.secrets .) }}
{{- $name := include "hectare.secret" (list $ .) }}
{{- $_ := set $parts . (dict "root" $ "component" "coordinator" "name" $name) }}
{{- $_ := set $kept . ((lookup "v1" "Secret" $.Release.Namespace $name).data | default dict) }}
{{- end }}
{{- end }}

{{- with $parts.stateKey }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "hectare.metadata" . | nindent 2 }}
  annotations: { helm.sh/resource-policy: keep }
# A tool that renders the chart without asking the cluster makes another key. This has the API server refuse that.
immutable: true
data:
  key: {{ $kept.stateKey.key | default (randBytes 32 | b64enc) }}
{{- end }}

{{- with $parts.tokens }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "hectare.metadata" . | nindent 2 }}
data:
  admin: {{ $kept.tokens.admin | default (randAlphaNum 43 | b64enc) }}
  worker: {{ $kept.tokens.worker | default (randAlphaNum 43 | b64enc) }}
{{- end }}

{{- $service := printf "%s.%s" (include "hectare.name" .) .Release.Namespace }}
{{- $ofService := list (include "hectare.coordinatorHost" .) (printf "%s.svc" $service) $service (include "hectare.name" .) }}
{{- $hosts := dict "tls" (concat $ofService .Values.coordinator.hosts) }}
{{- if not .Values.etcd.endpoints }}
{{- $_ := set $hosts "etcdTls" (include "hectare.etcdHosts" . | splitList " ") }}
{{- end }}
{{- /* Each has an authority of its own, so that the one which submitters trust opens nothing in etcd. */}}
{{- range $key, $own := $hosts }}
{{- with get $parts $key }}
{{- $data := get $kept $key }}
{{- $all := concat $own (list "localhost" "127.0.0.1") }}
{{- if ne (get $data "hosts") (join " " $all | b64enc) }}
{{- $authority := "" }}
{{- if $data }}
{{- $authority = buildCustomCert (get $data "ca.crt") (get $data "ca.key") }}
{{- else }}
{{- $authority = genCAWithKey (printf "%s-ca" .name) 3650 (genPrivateKey "ecdsa") }}
{{- end }}
{{- $addresses := list }}{{ $names := list }}
{{- range $all }}
{{- if regexMatch "^[0-9.]+$|:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $names = append $names . }}{{ end }}
{{- end }}
{{- $leaf := genSignedCert .name $addresses $names 3650 $authority }}
{{- $data = dict }}
{{- range $name, $text := dict "ca.crt" $authority.Cert "ca.key" $authority.Key "tls.crt" $leaf.Cert "tls.key" $leaf.Key "hosts" (join " " $all) }}
{{- $_ := set $data $name (b64enc $text) }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{- include "hectare.metadata" . | nindent 2 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
