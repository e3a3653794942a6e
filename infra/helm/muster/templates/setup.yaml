{{- define "muster.hook" -}}
name: {{ include "muster.name" . }}-setup
labels: {{- include "muster.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end -}}

{{- if .Values.setup.enabled }}
{{- $name := printf "%s-setup" (include "muster.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "muster.hook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "muster.hook" . | nindent 2 }}
rules: {{- .Files.Get "rbac/setup.yaml" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- include "muster.hook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "muster.hook" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 600
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/component" "setup") .Values.podLabels .Values.commonLabels | toJson }}
    spec:
      {{- include "muster.pod" . | nindent 6 }}
      serviceAccountName: {{ $name }}
      restartPolicy: Never
      containers:
        - name: setup
          # The admission policy is one of the release's own objects.
          args: [setup, --no-admission-policy]
          {{- include "muster.container" . | nindent 10 }}
          envFrom: {{ toJson .Values.envFrom }}
          env: {{- include "muster.env" . | nindent 12 }}
          volumeMounts: {{- include "muster.mounts" . | nindent 12 }}
      volumes: {{- include "muster.volumes" . | nindent 8 }}
{{- end }}
