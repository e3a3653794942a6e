# Volcano's Job API, for clusters without Volcano. Muster checks the spec and reports in the status.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobs.batch.volcano.sh
  labels: {app.kubernetes.io/managed-by: muster}
spec:
  group: batch.volcano.sh
  scope: Namespaced
  names: {kind: Job, plural: jobs, singular: job, shortNames: [vcjob, vj]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: ".status.state.phase"}
        - {name: Reason, type: string, jsonPath: ".status.state.reason"}
        - {name: Min, type: integer, jsonPath: ".status.minAvailable"}
        - {name: Running, type: integer, jsonPath: ".status.running"}
        - {name: Age, type: date, jsonPath: ".metadata.creationTimestamp"}
        - {name: Queue, type: string, jsonPath: ".spec.queue", priority: 1}
        - {name: Message, type: string, jsonPath: ".status.state.message", priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
