# What `muster setup` needs. It can add a CRD, but not change one.

- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, create]
- apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io, batch.volcano.sh, muster.sh]
  resources: [podgroups, queues, jobs, profiles, reservations]
  verbs: [list]
- apiGroups: [scheduling.volcano.sh]
  resources: [queues]
  verbs: [get, create]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
