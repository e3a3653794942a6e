# A queue and two jobs, one after the other: muster apply -f examples/pipeline.yaml
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: reports
spec:
  weight: 1
  capability: {cpu: 2}
---
name: extract
queue: reports
tasks:
  - name: main
    template:
      spec:
        containers:
          - name: main
            image: busybox:1.37
            command: [echo, extracted]
            resources:
              requests: {cpu: 1}
---
name: summarise
queue: reports
dependsOn: done(extract)
tasks:
  - name: main
    template:
      spec:
        containers:
          - name: main
            image: busybox:1.37
            command: [echo, summarised]
            resources:
              requests: {cpu: 1}
