# Gauges take `max`, because two replicas may both be scraped as leader around a handover.
groups:
  - name: muster
    rules:
      - alert: VolcanoQueueBacklog
        expr: max by (queue) (volcano_queue_pending_pods) > 10
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Queue {{ $labels.queue }} has {{ $value }} pending pods"
          runbook: docs/runbooks.md#volcanoqueuebacklog

      - alert: VolcanoSchedulingLatencyHigh
        expr: >-
          histogram_quantile(0.95,
            sum by (queue, le) (rate(volcano_job_scheduling_duration_seconds_bucket[5m]))) > 60
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Queue {{ $labels.queue }} has a P95 scheduling time of {{ $value | humanizeDuration }}"
          runbook: docs/runbooks.md#volcanoschedulinglatencyhigh

      - alert: VolcanoPreemptionSpike
        expr: sum by (queue) (rate(volcano_pod_preemptions_total[5m])) > 0.2
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Queue {{ $labels.queue }} loses {{ $value | printf "%.2g" }} pods a second to preemption'
          runbook: docs/runbooks.md#volcanopreemptionspike

      - alert: MusterTemporalDown
        expr: max(muster_dependency_up{dependency="temporal"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No replica of Muster reaches Temporal"
          runbook: docs/runbooks.md#mustertemporaldown

      - alert: MusterKubernetesDown
        expr: max(muster_dependency_up{dependency="kubernetes"}) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No replica of Muster reaches Kubernetes"
          runbook: docs/runbooks.md#musterkubernetesdown

      - alert: MusterArchiveDown
        expr: min by (dependency) (muster_dependency_up{dependency=~"database|store"}) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The archive's {{ $labels.dependency }} takes no writes"
          runbook: docs/runbooks.md#musterarchivedown

      - alert: MusterNoLeader
        expr: absent(muster_leader == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No replica of Muster is the leader"
          runbook: docs/runbooks.md#musternoleader

      - alert: MusterJobsNotStarting
        expr: max(muster_start_delay_seconds) > 60
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Jobs have room and do not start"
          runbook: docs/runbooks.md#musterjobsnotstarting

      - alert: MusterWritesRefused
        expr: max by (tenant) (muster_refused_jobs) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Kubernetes refuses writes for jobs in namespace {{ $labels.tenant }}"
          runbook: docs/runbooks.md#musterwritesrefused

      - alert: MusterUnreadableObjects
        expr: max by (kind) (muster_unreadable_objects) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Muster cannot read a {{ $labels.kind }}"
          runbook: docs/runbooks.md#musterunreadableobjects

      - alert: MusterJobsStranded
        expr: max(muster_stranded_jobs) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "No workflow serves {{ $value }} jobs"
          runbook: docs/runbooks.md#musterjobsstranded

      - alert: MusterNodeSetAside
        expr: max(muster_bad_nodes{state="SetAside"}) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Pods keep failing on {{ $value }} nodes, which are set aside"
          runbook: docs/runbooks.md#musternodesetaside

      - alert: MusterDutyFailing
        expr: sum by (duty) (increase(muster_leader_duty_failures_total[5m])) > 3
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The leader's {{ $labels.duty }} keeps failing"
          runbook: docs/runbooks.md#musterdutyfailing

      # Only a leader exports the age of its pass, so this also covers having none.
      - alert: MusterSchedulerStalled
        expr: >-
          absent((muster_scheduler_pass_age_seconds < 60) and (muster_watches_connected == 1))
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No replica of Muster is scheduling
          runbook: docs/runbooks.md#musterschedulerstalled
