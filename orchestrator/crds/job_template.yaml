# Volcano's JobTemplate, for a cluster without Volcano: docs/manifests.md.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobtemplates.flow.volcano.sh
  labels: {app.kubernetes.io/managed-by: muster}
spec:
  group: flow.volcano.sh
  scope: Namespaced
  names: {kind: JobTemplate, plural: jobtemplates, singular: jobtemplate, shortNames: [jt]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, x-kubernetes-preserve-unknown-fields: true}
