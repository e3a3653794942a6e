# Needs a whole sandbox node at once, so it preempts the gang of train.yaml.
generateName: urgent-
priority: 100
tasks:
  - template:
      spec:
        containers:
          - name: main
            image: busybox
            command: [sleep, "2"]
            resources:
              requests: {cpu: 4}
