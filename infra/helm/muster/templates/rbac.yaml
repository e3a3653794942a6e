apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "muster.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- range $role, $kind := dict "cluster" "ClusterRole" "managed" "ClusterRole" "system" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ include "muster.name" $ }}-{{ $role }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "muster.labels" $ | nindent 4 }}
rules: {{- $.Files.Get (printf "rbac/%s.yaml" $role) | nindent 2 }}
{{- if and (eq $role "system") (eq (toString $.Values.scheduler.autoscaler) "placeholder-pods") }}
{{- $.Files.Get "rbac/placeholders.yaml" | nindent 2 }}
{{- end }}
{{- end }}
---
{{ include "muster.binding" (dict "root" . "kind" "ClusterRole" "role" "cluster" "namespace" "") }}
---
{{ include "muster.binding" (dict "root" . "kind" "Role" "role" "system" "namespace" .Release.Namespace) }}
{{- if .Values.rbac.allNamespaces }}
---
{{ include "muster.binding" (dict "root" . "kind" "ClusterRole" "role" "managed" "namespace" "") }}
{{- end }}
{{- range $namespace, $_ := .Values.tenancy.namespaces }}
{{- if has $namespace (list $.Release.Namespace "kube-system" "kube-public" "kube-node-lease") }}
{{- fail (printf "tenancy.namespaces: Muster runs no jobs in %s" $namespace) }}
{{- else if $.Values.rbac.allNamespaces }}
{{- else if regexMatch "^[a-z0-9-]+$" $namespace }}
---
{{ include "muster.binding" (dict "root" $ "kind" "ClusterRole" "role" "managed" "namespace" $namespace) }}
{{- else }}
{{- fail (printf "tenancy.namespaces: the pattern %s needs rbac.allNamespaces=true" $namespace) }}
{{- end }}
{{- end }}
