# What a replica may do in the whole cluster.

# The scheduler's view. Every pod counts against its node, whoever made it.
- apiGroups: [""]
  resources: [nodes, namespaces, pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [resourcequotas, persistentvolumes, persistentvolumeclaims]
  verbs: [list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csinodes, csistoragecapacities]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates]
  verbs: [list, watch]
- apiGroups: [topology.volcano.sh]
  resources: [hypernodes]
  verbs: [list, watch]
- apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
  resources: [queues]
  verbs: [list, watch]
- apiGroups: [muster.sh]
  resources: [reservations]
  verbs: [list, watch]
- apiGroups: [batch.volcano.sh]
  resources: [jobs]
  verbs: [list, watch]

# The admission policy of `muster setup` also knows a replica by this right.
- apiGroups: [scheduling.volcano.sh]
  resources: [queues/status]
  verbs: [patch]

# Choosing a volume for a claim that waits for its first consumer.
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [get, patch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses]
  verbs: [get]

# Saying that a node is set aside. Kubernetes keeps nodes' Events in the namespace `default`.
- apiGroups: [""]
  resources: [events]
  verbs: [create]

# Pods' owners: their terms for an adopted gang, and `muster why` for any workload.
- apiGroups: [apps]
  resources: [deployments, replicasets, statefulsets, daemonsets]
  verbs: [get]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]

# Deleting a namespace deletes its RoleBindings, and Muster must still take its finalizers off.
- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [get, list, watch, patch, delete]

# Requests for nodes, which are also looked for after MUSTER_AUTOSCALER is turned off. `muster doctor`
# knows a cloud's own autoscaler by its ConfigMap.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-status]
  verbs: [get]

# Who is calling the API, and what they may do.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]

# Noticing a Volcano, wherever it is installed.
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [rolebindings]
  verbs: [list]

# `muster doctor` looks for the admission policy.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  verbs: [list]

# A pod is created with its node set only if nothing could change it.
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations, mutatingadmissionpolicies]
  verbs: [list]
