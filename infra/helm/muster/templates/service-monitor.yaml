{{- if .Values.serviceMonitor.enabled }}
{{- $name := include "muster.name" . }}
{{- $scheme := include "muster.scheme" . }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "muster.labels" . | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  endpoints:
    - port: {{ $scheme }}
      scheme: {{ $scheme }}
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.serviceMonitor.tlsConfig }}
      tlsConfig: {{ toJson .Values.serviceMonitor.tlsConfig }}
      {{- else if .Values.tls.enabled }}
      tlsConfig:
        serverName: {{ $name }}.{{ .Release.Namespace }}.svc
        {{- if .Values.tls.secretName }}
        ca: {secret: {name: {{ .Values.tls.secretName | quote }}, key: ca.crt}}
        {{- else }}
        ca: {configMap: {name: {{ $name }}-ca, key: ca.crt}}
        {{- end }}
      {{- end }}
{{- end }}
