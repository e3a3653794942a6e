{{- define "muster.name" -}}
{{- ternary .Release.Name (printf "%s-muster" .Release.Name) (contains "muster" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "muster.selector" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: server
{{- end -}}

{{- define "muster.labels" -}}
app.kubernetes.io/name: muster
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- with omit .Values.commonLabels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/version" "app.kubernetes.io/managed-by" }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* The name, namespace and labels of an object in the release's namespace. */}}
{{- define "muster.metadata" -}}
name: {{ include "muster.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "muster.labels" . | nindent 2 }}
{{- end -}}

{{/* Also the port's name, from which meshes and Prometheus learn its protocol. */}}
{{- define "muster.scheme" -}}
{{- ternary "https" "http" .Values.tls.enabled -}}
{{- end -}}

{{- define "muster.image" -}}
{{- with .Values.image -}}
{{- if .digest -}}
{{ .repository }}@{{ .digest }}
{{- else -}}
{{ .repository }}:{{ required "set image.digest, or image.tag for an image that is on the nodes" .tag }}
{{- end -}}
{{- end -}}
{{- end -}}

{{/* What the replicas' pods and the set-up's pod have in common. */}}
{{- define "muster.pod" -}}
# A Service named muster would add MUSTER_ variables of its own.
enableServiceLinks: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
priorityClassName: {{ .Values.priorityClassName | quote }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
affinity: {{ toJson .Values.affinity }}
{{- end -}}

{{- define "muster.container" -}}
image: {{ include "muster.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ toJson .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{ toJson .Values.securityContext }}
{{- end -}}

{{- define "muster.archiveSettings" -}}
{{- $host := printf "%s-%%s.%s" (include "muster.name" .) .Release.Namespace -}}
MUSTER_DATABASE_URL: {{ .Values.archive.databaseUrl | default (printf "postgresql://muster@%s/muster" (printf $host "database")) | quote }}
MUSTER_STORE_URL: {{ .Values.archive.storeUrl | default "s3://muster" | quote }}
{{- if not .Values.archive.storeUrl }}
AWS_ENDPOINT_URL: http://{{ printf $host "store" }}:8333
AWS_ALLOW_HTTP: "true"
AWS_REGION: us-east-1
AWS_ACCESS_KEY_ID: muster
{{- end }}
{{- end -}}

{{/* The name of the Secret with the archive's passwords, if it has one. */}}
{{- define "muster.archiveSecret" -}}
{{- with .Values.archive -}}
{{- if .secretName }}{{ .secretName }}{{ else if not (and .databaseUrl .storeUrl) }}{{ include "muster.name" $ }}-archive{{ end -}}
{{- end -}}
{{- end -}}

{{- define "muster.env" -}}
- {name: MUSTER_SYSTEM_NAMESPACE, value: {{ .Release.Namespace | quote }}}
{{- with .Values.temporal }}
- {name: TEMPORAL_HOST, value: {{ .host | quote }}}
- {name: TEMPORAL_NAMESPACE, value: {{ .namespace | quote }}}
{{- if .tls }}
- {name: MUSTER_TEMPORAL_TLS, value: "true"}
{{- end }}
{{- with .serverName }}
- {name: MUSTER_TEMPORAL_SERVER_NAME, value: {{ quote . }}}
{{- end }}
{{- if .caSecret }}
- {name: MUSTER_TEMPORAL_CA_FILE, value: /etc/muster/temporal-ca/ca.crt}
{{- end }}
{{- if .clientCertificateSecret }}
- {name: MUSTER_TEMPORAL_CERT_FILE, value: /etc/muster/temporal-client/tls.crt}
- {name: MUSTER_TEMPORAL_KEY_FILE, value: /etc/muster/temporal-client/tls.key}
{{- end }}
{{- with .apiKeySecret }}
- name: MUSTER_TEMPORAL_API_KEY
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: api-key}}
{{- end }}
{{- end }}
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end -}}

{{- define "muster.volumes" -}}
- {name: tmp, emptyDir: {sizeLimit: 64Mi}}
{{- range .Values.extraVolumes }}
- {{ toJson . }}
{{- end }}
{{- with .Values.temporal.caSecret }}
- {name: temporal-ca, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- with .Values.temporal.clientCertificateSecret }}
- {name: temporal-client, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end -}}

{{- define "muster.mounts" -}}
- {name: tmp, mountPath: /tmp}
{{- range .Values.extraVolumeMounts }}
- {{ toJson . }}
{{- end }}
{{- if .Values.temporal.caSecret }}
- {name: temporal-ca, mountPath: /etc/muster/temporal-ca, readOnly: true}
{{- end }}
{{- if .Values.temporal.clientCertificateSecret }}
- {name: temporal-client, mountPath: /etc/muster/temporal-client, readOnly: true}
{{- end }}
{{- end -}}

{{/* Takes the root, the role's kind and suffix, and the binding's namespace or "". */}}
{{- define "muster.binding" -}}
{{- $name := printf "%s-%s" (include "muster.name" .root) .role -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "muster.labels" .root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "muster.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}
