# An account that may run jobs in the namespace `default`, and see queues and nodes.
apiVersion: v1
kind: ServiceAccount
metadata: {name: muster-user, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: muster-user, namespace: default}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-user}
subjects: [{kind: ServiceAccount, name: muster-user, namespace: default}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: muster-user-capacity}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: muster-capacity-viewer}
subjects: [{kind: ServiceAccount, name: muster-user, namespace: default}]
