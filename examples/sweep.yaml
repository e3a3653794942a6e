# One pod for each of six combinations, three at a time. `muster status sweep` tables the results.
name: sweep
sweep:
  parameters:
    WIDTH: ["64", "128", "256"]
    DEPTH: ["2", "4"]
  maxParallel: 3
tasks:
  - name: trial
    template:
      spec:
        containers:
          - name: main
            image: busybox:1.37
            command:
              - sh
              - -c
              - echo "$WIDTH x $DEPTH has $((WIDTH * WIDTH * DEPTH)) weights" | tee "$MUSTER_TERMINATION_LOG"
            resources:
              requests: {cpu: 500m}
