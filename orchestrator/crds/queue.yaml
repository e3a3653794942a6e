# Volcano's Queue API, for clusters without Volcano. Unknown fields are kept.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.scheduling.volcano.sh
  labels: {app.kubernetes.io/managed-by: muster}
spec:
  group: scheduling.volcano.sh
  scope: Cluster
  names: {kind: Queue, plural: queues, singular: queue, shortNames: [q]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Parent, type: string, jsonPath: ".spec.parent"}
        - {name: State, type: string, jsonPath: ".status.state"}
        - {name: Weight, type: integer, jsonPath: ".spec.weight"}
        - {name: Pending, type: integer, jsonPath: ".status.pending"}
        - {name: Running, type: integer, jsonPath: ".status.running"}
        - {name: Age, type: date, jsonPath: ".metadata.creationTimestamp"}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                weight: {type: integer, minimum: 1, default: 1}
                priority: {type: integer}
                parent: {type: string}
                reclaimable: {type: boolean}
                capability: &amounts
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
                deserved: *amounts
                guarantee: {type: object, properties: {resource: *amounts}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
