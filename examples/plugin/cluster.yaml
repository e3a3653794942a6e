# muster simulate cluster.yaml --plugin spot-filter --plugin spot-first
apiVersion: v1
kind: Node
metadata: {name: on-demand}
status: {allocatable: {cpu: "2", pods: "110"}}
---
apiVersion: v1
kind: Node
metadata: {name: spot, labels: {example.com/spot: "true"}}
status: {allocatable: {cpu: "8", pods: "110"}}
---
name: sweep
tasks:
  - template:
      metadata: {labels: {example.com/spot: "true"}}
      spec:
        containers: [{name: main, image: busybox, resources: {requests: {cpu: "1"}}}]
---
name: train
tasks:
  - replicas: 3
    template:
      spec:
        containers: [{name: main, image: busybox, resources: {requests: {cpu: "1"}}}]
