# What a replica may do in each managed namespace.

- apiGroups: [scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [create]
- apiGroups: [muster.sh]
  resources: [profiles]
  verbs: [list]
- apiGroups: [flow.volcano.sh]
  resources: [jobtemplates]
  verbs: [get]
- apiGroups: [""]
  resources: [pods]
  verbs: [create, patch, delete]
- apiGroups: [""]
  resources: [pods/binding, events]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/log]
  verbs: [get]

# A job's companions. One whose name is taken is read, to learn who owns it.
- apiGroups: [""]
  resources: [services, configmaps, secrets, persistentvolumeclaims]
  verbs: [create, get, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [create, get, delete]

# Telling a provisioner which node a claim is for, and joining a Service that JobSets share.
- apiGroups: [""]
  resources: [persistentvolumeclaims, services]
  verbs: [patch]

# Allocating devices. Newer Kubernetes asks for `binding` as well as `status`.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims, resourceclaimtemplates]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims, resourceclaims/status, resourceclaims/binding]
  verbs: [patch]

# Pods that other controllers create are told why they wait.
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]

# Asking the cluster autoscaler for a gang's nodes.
- apiGroups: [autoscaling.x-k8s.io]
  resources: [provisioningrequests]
  verbs: [create, get, delete]
- apiGroups: [""]
  resources: [podtemplates]
  verbs: [create, get, delete]

# Volcano Jobs applied with kubectl.
- apiGroups: [batch.volcano.sh]
  resources: [jobs]
  verbs: [delete]
- apiGroups: [batch.volcano.sh]
  resources: [jobs/status]
  verbs: [patch]
