# The namespace and the queues that the agent hub's calls name. `muster dev` has them already.
apiVersion: v1
kind: Namespace
metadata: {name: soma-agent-hub}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: interactive}
spec:
  weight: 3
  capability: {cpu: "24", memory: 48Gi}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: batch}
spec:
  weight: 2
  capability: {cpu: "48", memory: 96Gi}
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: analytics}
spec:
  weight: 1
  capability: {cpu: "64", memory: 128Gi}
