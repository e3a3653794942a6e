{{- if .Values.admissionPolicy.enabled }}
{{- $muster := printf "system:serviceaccount:%s:%s" .Release.Namespace (include "muster.name" .) }}
# The API's callers have rights on PodGroups, and the scheduler believes what is stored there.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "muster.name" . }}-records
  labels: {{- include "muster.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [scheduling.volcano.sh]
        apiVersions: ["*"]
        resources: [podgroups]
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: not-muster
      expression: {{ printf "!(request.userInfo.username in %s)" (toJson (prepend .Values.admissionPolicy.exemptUsers $muster)) | quote }}
  variables:
    - name: after
      expression: "object.metadata.?annotations.orValue({})"
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: changed
      expression: >-
        ['adoption', 'allocation', 'applied', 'format', 'gang', 'mode', 'owner', 'request',
        'spec-hash', 'status', 'ttl-seconds', 'vetted']
        .map(name, 'muster.sh/' + name)
        .filter(name, variables.after[?name] != variables.before[?name])
  validations:
    - expression: size(variables.changed) == 0
      messageExpression: "'only Muster may write the annotation ' + variables.changed[0]"
      reason: Forbidden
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
