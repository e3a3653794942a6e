# Three pods that start together or not at all. It needs the queues in queues.yaml.
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: sample
spec:
  queue: standard
  minAvailable: 3
  maxRetry: 1
  tasks:
    - name: worker
      replicas: 3
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: main
              image: busybox:1.37
              command: [sh, -c, 'echo "member $MUSTER_RANK of $MUSTER_WORLD_SIZE"']
              resources:
                requests: {cpu: 100m, memory: 32Mi}
