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
    {{- if or .Values.rbac.allNamespaces .Values.tenancy.namespaces }}
    - from:
        - podSelector: {matchLabels: {muster.sh/files: "true"}}
          {{- if .Values.rbac.allNamespaces }}
          namespaceSelector: {}
          {{- else }}
          namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: {{ keys .Values.tenancy.namespaces | sortAlpha | toJson }}}
          {{- end }}
      ports: [{port: {{ $scheme }}}]
    {{- end }}
{{- end }}
