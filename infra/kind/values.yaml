temporal:
  namespace: default
tenancy:
  namespaces:
    default:
      queues: [default, high-priority, standard, background]
resources:
  requests: {cpu: 100m, memory: 256Mi}
