{{- if not .Values.tenancy.namespaces }}
{{- $_ := required "name the namespaces that Muster manages in tenancy.namespaces, such as {team-a: {}}" nil }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "muster.metadata" . | nindent 2 }}
data:
  tenancy.yaml: {{ toPrettyJson .Values.tenancy | quote }}
