# A named pod template with defaults for jobs: docs/jobs.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: profiles.muster.sh
  labels: {app.kubernetes.io/managed-by: muster}
spec:
  group: muster.sh
  scope: Namespaced
  names: {kind: Profile, plural: profiles, singular: profile}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Age, type: date, jsonPath: ".metadata.creationTimestamp"}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
