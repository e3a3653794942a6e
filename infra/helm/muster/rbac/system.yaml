# What a replica may do in Muster's own namespace. RBAC cannot narrow `create` by name.

- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [muster-scheduler]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [configmaps, secrets]
  verbs: [create]
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [muster-voucher-key]
  verbs: [get]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [muster-usage, muster-mark, muster-job-numbers]
  verbs: [get, patch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [muster-nodes]
  verbs: [get, watch, patch]

# Placeholder pods, which must go even after the right to create them has.
- apiGroups: [""]
  resources: [pods]
  verbs: [delete]

# Records that wait for the archive's database during an outage.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [list, delete]
