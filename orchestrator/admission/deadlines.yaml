# A pod that Muster creates with its node set starts at once, so a delayed request must not land.
# `muster setup` installs this, and the Helm chart includes it.
failurePolicy: Fail
matchConstraints:
  objectSelector:
    matchExpressions:
      - {key: muster.sh/create-by, operator: Exists}
  resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
      operations: [CREATE]
# The API server converts a pod once for a condition, and three more times if that holds.
matchConditions:
  - name: late
    expression: >-
      int(timestamp(object.metadata.creationTimestamp))
      > int(object.metadata.labels['muster.sh/create-by'])
validations:
  - expression: >-
      int(timestamp(object.metadata.creationTimestamp))
      <= int(object.metadata.labels['muster.sh/create-by'])
    message: the pod has passed its muster.sh/create-by label; remove that from a copy
    reason: Forbidden
