# Roles for Muster's callers. The chart binds them to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "muster.name" . }}-user
  labels: {{- include "muster.labels" . | nindent 4 }}
rules:
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, get, list, update, delete]
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
# For `muster exec`. It reaches every pod of the namespace, and not only Muster's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "muster.name" . }}-exec
  labels: {{- include "muster.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "muster.name" . }}-viewer
  labels: {{- include "muster.labels" . | nindent 4 }}
rules:
  - {apiGroups: [scheduling.volcano.sh], resources: [podgroups], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "muster.name" . }}-capacity-viewer
  labels: {{- include "muster.labels" . | nindent 4 }}
rules:
  - {apiGroups: [scheduling.volcano.sh], resources: [queues], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
