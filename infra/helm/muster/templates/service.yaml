{{- $scheme := include "muster.scheme" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "muster.selector" . | nindent 4 }}
  ports:
    - {name: {{ $scheme }}, port: {{ .Values.service.port }}, targetPort: {{ $scheme }}}
{{- if .Values.allowFrom }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "muster.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson .Values.allowFrom }}
      ports: [{port: {{ $scheme }}}]
{{- end }}
