# What a replica may also do in Muster's own namespace with MUSTER_AUTOSCALER=placeholder-pods.

- apiGroups: [""]
  resources: [pods]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]

# The autoscaler answers in Events.
- apiGroups: [""]
  resources: [events]
  verbs: [list, watch]
