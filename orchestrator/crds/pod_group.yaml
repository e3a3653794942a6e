# Volcano's PodGroup API, for clusters without Volcano. Unknown fields are kept.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.volcano.sh
  labels: {app.kubernetes.io/managed-by: muster}
spec:
  group: scheduling.volcano.sh
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg]}
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: ".status.phase"}
        - {name: Reason, type: string, jsonPath: ".status.conditions[0].reason"}
        - {name: Queue, type: string, jsonPath: ".spec.queue"}
        - {name: Min, type: integer, jsonPath: ".spec.minMember"}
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
                queue: {type: string, default: default}
                minMember: {type: integer, minimum: 0}
                priorityClassName: {type: string}
                minTaskMember: {type: object, additionalProperties: {type: integer}}
                minResources:
                  type: object
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    pattern: '^[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]+)?$'
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
