# A queue and the job that uses it, in one file.
apiVersion: scheduling.volcano.sh/v1beta1
kind: Queue
metadata:
  name: studio
spec:
  weight: 2
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata:
  name: render
spec:
  schedulerName: volcano
  queue: studio
  minAvailable: 3
  plugins:
    env: []
    svc: []
    ssh: []
  policies:
    - event: PodEvicted
      action: RestartJob
  tasks:
    - name: director
      replicas: 1
      policies:
        - {event: TaskCompleted, action: CompleteJob}
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: director
              image: example.com/render:4
              resources:
                requests: {cpu: 250m}
    - name: painter
      replicas: 4
      template:
        spec:
          restartPolicy: OnFailure
          containers:
            - name: painter
              image: example.com/render:4
              resources:
                requests: {cpu: 2, memory: 3Gi}
                limits: {memory: 3Gi, nvidia.com/gpu: 1}
