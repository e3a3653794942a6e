# The API's callers have rights on PodGroups, and the scheduler believes what is stored there.
# `muster setup` installs this, and the Helm chart includes it.
failurePolicy: Fail
matchConstraints:
  resourceRules:
    - apiGroups: [scheduling.volcano.sh]
      apiVersions: ["*"]
      resources: [podgroups]
      operations: [CREATE, UPDATE]
# `muster setup` cannot know the replicas' account, so it goes by a right that only schedulers and
# administrators have. The chart knows the account, and replaces this.
matchConditions:
  - name: not-muster
    expression: >-
      !authorizer.group('scheduling.volcano.sh').resource('queues').subresource('status')
      .check('patch').allowed()
variables:
  - name: after
    expression: "object.metadata.?annotations.orValue({})"
  - name: before
    expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
  # Every annotation of Muster's is part of the record, except those that describe a gang.
  - name: changed
    expression: >-
      (variables.after.map(name, name) + variables.before.map(name, name))
      .filter(name, name.startsWith('muster.sh/')
      && !name.matches('^muster.sh/(run-limit$|topology-|gpu|sim-)')
      && variables.after[?name] != variables.before[?name])
validations:
  - expression: size(variables.changed) == 0
    messageExpression: "'only Muster may write the annotation ' + variables.changed[0]"
    reason: Forbidden
  # Volcano takes a handed-off job's queue and priority from here, past the tenancy policy.
  - expression: >-
      !('muster.sh/format' in variables.before) || 'muster.sh/adoption' in variables.before
      || (object.?spec.?queue == oldObject.?spec.?queue
      && object.?spec.?priorityClassName == oldObject.?spec.?priorityClassName)
    message: only Muster may change a job's queue or priority class; use `muster modify`
    reason: Forbidden
