apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: bad-memory
spec:
  tasks:
    - name: main
      replicas: 1
      template:
        spec:
          containers:
            - name: main
              image: busybox
              resources:
                requests: {memory: 4 gigs}
