{{- if .Values.admissionPolicy.enabled }}
{{- $muster := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "muster.name" .) }}
{{- $others := printf "!(request.userInfo.username in %s)" (toJson (prepend .Values.admissionPolicy.exemptUsers $muster)) }}
{{- $spec := .Files.Get "admission/records.yaml" | fromYaml }}
{{- $_ := set $spec "matchConditions" (list (dict "name" "not-muster" "expression" $others)) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "muster.name" . }}-records
  labels: {{- include "muster.labels" . | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "muster.name" . }}-records
  labels: {{- include "muster.labels" . | nindent 4 }}
spec:
  policyName: {{ include "muster.name" . }}-records
  validationActions: [Deny]
{{- end }}
