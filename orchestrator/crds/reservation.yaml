# Nodes set aside for a time window: docs/scheduling.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: reservations.muster.sh
  labels: {app.kubernetes.io/managed-by: muster}
spec:
  group: muster.sh
  scope: Cluster
  names: {kind: Reservation, plural: reservations, singular: reservation}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Start, type: string, jsonPath: ".spec.start"}
        - {name: End, type: string, jsonPath: ".spec.end"}
        - {name: Age, type: date, jsonPath: ".metadata.creationTimestamp"}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
