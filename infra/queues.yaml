# Three queues that share a busy cluster 6:3:1. Each may borrow what the others leave idle.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: high-priority}
spec:
  weight: 6
  priority: 100
  # What it has borrowed is not taken back.
  reclaimable: false
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: standard}
spec:
  weight: 3
  priority: 50
---
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata: {name: background}
spec:
  weight: 1
  priority: 0
