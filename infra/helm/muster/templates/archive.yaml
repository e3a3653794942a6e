{{- $name := printf "%s-archive" (include "muster.name" .) }}
{{- $archive := .Values.archive }}
{{- $secret := include "muster.archiveSecret" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
data: {{- include "muster.archiveSettings" . | nindent 2 }}
{{- if and $secret (not $archive.secretName) }}
{{- /* The volumes outlast the release, so their passwords must too. */}}
{{- $old := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "muster.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
data:
  {{- if not $archive.databaseUrl }}
  PGPASSWORD: {{ $old.PGPASSWORD | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
  {{- if not $archive.storeUrl }}
  AWS_SECRET_ACCESS_KEY: {{ $old.AWS_SECRET_ACCESS_KEY | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
{{- end }}

{{- range $part, $port := dict "database" 5432 "store" 8333 }}
{{- if not (get $archive (printf "%sUrl" $part)) }}
{{- $own := get $archive $part }}
{{- $selector := merge (dict "app.kubernetes.io/component" $part) (include "muster.selector" $ | fromYaml) }}
{{- $metadata := merge (dict "name" (printf "%s-%s" (include "muster.name" $) $part)) (include "muster.metadata" $ | fromYaml) }}
---
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports: [{name: {{ $part }}, port: {{ $port }}}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ toJson $metadata }}
spec:
  podSelector: {matchLabels: {{ toJson $selector }}}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {matchLabels: {{ include "muster.selector" $ | fromYaml | toJson }}}}]
      ports: [{port: {{ $port }}}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{ toJson $metadata }}
spec:
  serviceName: {{ $metadata.name }}
  selector: {matchLabels: {{ toJson $selector }}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $archive.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ $own.size | quote }}}}
  template:
    metadata:
      labels: {{ merge (deepCopy $selector) $.Values.podLabels $.Values.commonLabels | toJson }}
    spec:
      {{- include "muster.pod" (dict "Values" (merge (dict "podSecurityContext" $archive.podSecurityContext) (omit $.Values "podSecurityContext"))) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: {{ $part }}
          image: {{ $own.image | quote }}
          resources: {{ toJson $own.resources }}
          securityContext: {{ toJson $.Values.securityContext }}
          ports: [{containerPort: {{ $port }}}]
          readinessProbe: {tcpSocket: {port: {{ $port }}}}
          {{- if eq $part "database" }}
          env:
            - {name: PGDATA, value: /data/postgres}
            - {name: POSTGRES_USER, value: muster}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: PGPASSWORD}}
          {{- else }}
          command: [weed, server, -s3, -dir=/data]
          # Only its S3 port asks for a key, so the others stay on loopback.
          args:
            - -ip=127.0.0.1
            - -ip.bind=127.0.0.1
            - -s3.ip.bind=0.0.0.0
            - -s3.port.iceberg=0
            - -master.volumeSizeLimitMB=1024
            - -volume.max=0
          env:
            - {name: AWS_ACCESS_KEY_ID, value: muster}
            - name: AWS_SECRET_ACCESS_KEY
              valueFrom: {secretKeyRef: {name: {{ $secret | quote }}, key: AWS_SECRET_ACCESS_KEY}}
          {{- end }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: sockets, mountPath: /var/run/postgresql}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: sockets, emptyDir: {}}
{{- end }}
{{- end }}
