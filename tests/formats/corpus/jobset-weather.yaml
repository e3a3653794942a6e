apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: weather
spec:
  replicatedJobs:
  - name: regions
    replicas: 2
    template:
      spec:
        parallelism: 3
        completions: 3
        backoffLimit: 0
        template:
          spec:
            containers:
            - name: model
              image: example.com/weather
              resources:
                requests: {cpu: 1500m, memory: 1G}
