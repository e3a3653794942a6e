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
      labels: {{- include "muster.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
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
            - {name: http, containerPort: 8080}
          env:
            - {name: MUSTER_LISTEN, value: "0.0.0.0:8080"}
            - {name: MUSTER_TENANCY_FILE, value: /etc/muster/tenancy/tenancy.yaml}
            - {name: ENABLE_VOLCANO_SCHEDULER, value: {{ .Values.scheduler.enabled | quote }}}
            - {name: MUSTER_GANG_SCHEDULER, value: {{ .Values.scheduler.gang }}}
            - {name: MUSTER_SCHEDULER_NAMES, value: {{ join "," .Values.scheduler.names | quote }}}
            {{- with .Values.temporal.uiUrl }}
            - {name: MUSTER_TEMPORAL_UI_URL, value: {{ quote . }}}
            {{- end }}
            {{- include "muster.env" . | nindent 12 }}
          # A replica answers once it has listed the cluster.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 8
          lifecycle:
            # Time for the Service to stop sending it requests.
            preStop: {sleep: {seconds: 5}}
          volumeMounts:
            - {name: tenancy, mountPath: /etc/muster/tenancy, readOnly: true}
            {{- include "muster.mounts" . | nindent 12 }}
      volumes:
        - name: tenancy
          configMap: {name: {{ include "muster.name" . }}}
        {{- include "muster.volumes" . | nindent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "muster.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # An outage of Temporal makes every replica unready, and must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "muster.selector" . | nindent 6 }}
