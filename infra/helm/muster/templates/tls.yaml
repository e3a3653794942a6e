{{- if and .Values.tls.enabled (not .Values.tls.secretName) }}
{{- $name := include "muster.name" . }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := concat (list $name $service (printf "%s.svc" $service) (printf "%s.svc.cluster.local" $service) "localhost") .Values.tls.hosts }}
{{- /* An upgrade keeps the certificate, which clients trust, unless its names change. */}}
{{- $old := lookup "v1" "Secret" .Release.Namespace (printf "%s-tls" $name) }}
{{- $data := $old.data }}
{{- if ne (dig "metadata" "annotations" "muster.sh/hosts" "" $old) (join "," $hosts) }}
{{- $addresses := list "127.0.0.1" }}
{{- $domains := list }}
{{- range $hosts }}
{{- if regexMatch "^[0-9.]+$|:" . }}
{{- $addresses = append $addresses . }}
{{- else }}
{{- $domains = append $domains . }}
{{- end }}
{{- end }}
{{- /* The authority's key is stored nowhere, so trusting it means trusting this one certificate. */}}
{{- $authority := genCA (printf "%s-ca" $name) 3650 }}
{{- $own := genSignedCert $name $addresses $domains 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-tls
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
  annotations: {muster.sh/hosts: {{ join "," $hosts | quote }}}
type: kubernetes.io/tls
data: {{ toJson $data }}
---
# For clients and Prometheus, who must not read the key.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
data:
  ca.crt: {{ get $data "ca.crt" | b64dec | quote }}
{{- end }}
