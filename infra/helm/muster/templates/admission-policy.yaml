{{- if .Values.admissionPolicy.enabled }}
{{- $muster := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "muster.name" .) }}
{{- $others := printf "!(request.userInfo.username in %s)" (toJson (prepend .Values.admissionPolicy.exemptUsers $muster)) }}
{{- $records := .Files.Get "admission/records.yaml" | fromYaml }}
{{- $_ := set $records "matchConditions" (list (dict "name" "not-muster" "expression" $others)) }}
{{- $deadlines := .Files.Get "admission/deadlines.yaml" | fromYaml }}
{{- range $name, $spec := dict "records" $records "deadlines" $deadlines }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "muster.name" $ }}-{{ $name }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "muster.name" $ }}-{{ $name }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
spec:
  policyName: {{ include "muster.name" $ }}-{{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
