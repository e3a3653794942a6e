# The smallest job: muster submit --follow examples/hello.yaml
name: hello
tasks:
  - name: main
    template:
      spec:
        containers:
          - name: main
            image: busybox:1.37
            command: [echo, Hello from Muster]
            resources:
              requests: {cpu: 100m, memory: 32Mi}
