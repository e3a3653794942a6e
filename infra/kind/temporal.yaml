# Temporal's development server: no authentication, and its state ends with the pod.
apiVersion: v1
kind: Namespace
metadata: {name: temporal}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: temporal, namespace: temporal}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: temporal}
  template:
    metadata:
      labels: {app: temporal}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: temporal
          image: temporalio/temporal:1.7.0
          args: [server, start-dev, --ip=0.0.0.0, --db-filename=/data/temporal.db]
          readinessProbe:
            tcpSocket: {port: 7233}
            periodSeconds: 2
          volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, emptyDir: {}}]
---
apiVersion: v1
kind: Service
metadata: {name: temporal-frontend, namespace: temporal}
spec:
  selector: {app: temporal}
  ports:
    - {name: grpc, port: 7233}
    - {name: ui, port: 8233}
---
# Whoever reaches Temporal can run jobs as anyone, so jobs' pods must not.
# `kubectl port-forward` still gets through.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: temporal, namespace: temporal}
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: muster-system}
