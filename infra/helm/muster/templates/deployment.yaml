{{- $scheme := include "muster.scheme" . -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "muster.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ merge (include "muster.selector" . | fromYaml) .Values.podLabels .Values.commonLabels | toJson }}
      annotations: {{ merge (dict "muster.sh/archive-settings" (include "muster.archiveSettings" . | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "muster.pod" . | nindent 6 }}
      serviceAccountName: {{ include "muster.name" . }}
      terminationGracePeriodSeconds: 45
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "muster.selector" . | nindent 14 }}
      containers:
        - name: muster
          args: [serve]
          {{- include "muster.container" . | nindent 10 }}
          ports:
            - {name: {{ $scheme }}, containerPort: 8080}
          envFrom:
            - configMapRef: {name: {{ include "muster.name" . }}-archive}
            {{- with include "muster.archiveSecret" . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
            {{- range .Values.envFrom }}
            - {{ toJson . }}
            {{- end }}
          env:
            - {name: MUSTER_LISTEN, value: "0.0.0.0:8080"}
            {{- if .Values.tls.enabled }}
            - {name: MUSTER_TLS_CERT_FILE, value: /etc/muster/tls/tls.crt}
            - {name: MUSTER_TLS_KEY_FILE, value: /etc/muster/tls/tls.key}
            {{- else }}
            - {name: MUSTER_PLAIN_HTTP, value: "true"}
            {{- end }}
            {{- $own := printf "%s://%s.%s.svc:%v" $scheme (include "muster.name" .) .Release.Namespace .Values.service.port }}
            - {name: MUSTER_FILES_URL, value: {{ .Values.files.url | default $own | quote }}}
            - {name: MUSTER_FILES_IMAGE, value: {{ .Values.files.image | quote }}}
            - {name: MUSTER_TENANCY_FILE, value: /etc/muster/tenancy/tenancy.yaml}
            - {name: ENABLE_VOLCANO_SCHEDULER, value: {{ .Values.scheduler.enabled | quote }}}
            - {name: MUSTER_GANG_SCHEDULER, value: {{ .Values.scheduler.gang }}}
            {{- with .Values.scheduler.autoscaler }}
            - {name: MUSTER_AUTOSCALER, value: {{ . }}}
            {{- end }}
            - {name: MUSTER_SCHEDULER_NAMES, value: {{ join "," .Values.scheduler.names | quote }}}
            {{- with .Values.temporal.uiUrl }}
            - {name: MUSTER_TEMPORAL_UI_URL, value: {{ quote . }}}
            {{- end }}
            {{- include "muster.env" . | nindent 12 }}
          # A replica answers once it has listed the cluster.
          startupProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            timeoutSeconds: 8
          lifecycle:
            # Time for the Service to stop sending it requests.
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: tenancy, mountPath: /etc/muster/tenancy, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
            {{- end }}
            {{- include "muster.mounts" . | nindent 12 }}
      volumes:
        - name: tenancy
          configMap: {name: {{ include "muster.name" . }}}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ .Values.tls.secretName | default (printf "%s-tls" (include "muster.name" .)) | quote }}}
        {{- end }}
        {{- include "muster.volumes" . | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "muster.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A fault that makes every replica unready must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
