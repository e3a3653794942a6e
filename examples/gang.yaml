# Four pods in two roles that start together or not at all. The workers send the leader a number.
name: gang
maxRetry: 1
runLimit: 5m
tasks:
  - name: leader
    template:
      spec:
        containers:
          - name: main
            image: python:3.11-slim
            env: &env
              - {name: LEADER_PORT, value: "7000"}
            resources: &resources
              requests: {cpu: 1, memory: 128Mi}
            command:
              - python3
              - -c
              - |
                import os, socket
                address = os.environ["MUSTER_LEADER"], int(os.environ["LEADER_PORT"])
                listener = socket.create_server(address)
                workers = int(os.environ["MUSTER_WORLD_SIZE"]) - 1
                total = sum(int(listener.accept()[0].makefile().read()) for _ in range(workers))
                print("the squares of the workers' ranks add up to", total)
                open(os.environ["MUSTER_TERMINATION_LOG"], "w").write(str(total))
  - name: worker
    replicas: 3
    template:
      spec:
        containers:
          - name: main
            image: python:3.11-slim
            env: *env
            resources: *resources
            command:
              - python3
              - -c
              - |
                import os, socket, time
                address = os.environ["MUSTER_LEADER"], int(os.environ["LEADER_PORT"])
                square = int(os.environ["MUSTER_RANK"]) ** 2
                while True:
                    try:
                        socket.create_connection(address).sendall(b"%d" % square)
                        break
                    except OSError:
                        time.sleep(0.2)
                print("sent", square)
