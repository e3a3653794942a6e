# kube-queue's namespaced Queue API.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.x-k8s.io
  labels: {app.kubernetes.io/managed-by: muster}
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: Queue, plural: queues, singular: queue}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Policy, type: string, jsonPath: ".spec.queuePolicy"}
        - {name: Age, type: date, jsonPath: ".metadata.creationTimestamp"}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                queuePolicy: {type: string, enum: [FIFO, Priority]}
                priority: {type: integer}
                priorityClassName: {type: string}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
