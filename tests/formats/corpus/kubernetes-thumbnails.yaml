apiVersion: batch/v1
kind: Job
metadata:
  generateName: thumbnails-
  labels:
    kueue.x-k8s.io/queue-name: media
spec:
  suspend: true
  parallelism: 3
  completions: 3
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: convert
        image: example.com/convert
        args: [--quality, 0.80]
        resources:
          requests:
            cpu: "1"
            memory: 200Mi
