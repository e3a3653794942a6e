# promtool test rules infra/monitoring/alerts.test.yml
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: a backlog of over 10 pods, for 10 minutes, is not doubled by a second leader
    interval: 1m
    input_series:
      - {series: 'volcano_queue_pending_pods{queue="batch",instance="a"}', values: 11x15}
      - {series: 'volcano_queue_pending_pods{queue="calm",instance="a"}', values: 10x15}
      - {series: 'volcano_queue_pending_pods{queue="calm",instance="b"}', values: 10x15}
    alert_rule_test:
      - {alertname: VolcanoQueueBacklog, eval_time: 9m}
      - alertname: VolcanoQueueBacklog
        eval_time: 10m
        exp_alerts:
          - exp_labels: {queue: batch, severity: warning}
            exp_annotations:
              summary: Queue batch has 11 pending pods
              runbook: docs/runbooks.md#volcanoqueuebacklog

  - name: a P95 of over 60 seconds, for 5 minutes
    interval: 1m
    input_series:
      - {series: 'volcano_job_scheduling_duration_seconds_bucket{queue="batch",le="60.0"}', values: 0+5x15}
      - {series: 'volcano_job_scheduling_duration_seconds_bucket{queue="batch",le="120.0"}', values: 0+9x15}
      - {series: 'volcano_job_scheduling_duration_seconds_bucket{queue="batch",le="+Inf"}', values: 0+10x15}
      - {series: 'volcano_job_scheduling_duration_seconds_bucket{queue="calm",le="60.0"}', values: 0+96x15}
      - {series: 'volcano_job_scheduling_duration_seconds_bucket{queue="calm",le="120.0"}', values: 0+100x15}
      - {series: 'volcano_job_scheduling_duration_seconds_bucket{queue="calm",le="+Inf"}', values: 0+100x15}
    alert_rule_test:
      - {alertname: VolcanoSchedulingLatencyHigh, eval_time: 5m}
      - alertname: VolcanoSchedulingLatencyHigh
        eval_time: 7m
        exp_alerts:
          - exp_labels: {queue: batch, severity: warning}
            exp_annotations:
              summary: Queue batch has a P95 scheduling time of 2m 0s
              runbook: docs/runbooks.md#volcanoschedulinglatencyhigh

  - name: over 0.2 preemptions a second, for 5 minutes
    interval: 1m
    input_series:
      - {series: 'volcano_pod_preemptions_total{queue="batch"}', values: 0+30x15}
      - {series: 'volcano_pod_preemptions_total{queue="calm"}', values: 0+11x15}
    alert_rule_test:
      - {alertname: VolcanoPreemptionSpike, eval_time: 5m}
      - alertname: VolcanoPreemptionSpike
        eval_time: 10m
        exp_alerts:
          - exp_labels: {queue: batch, severity: warning}
            exp_annotations:
              summary: Queue batch loses 0.5 pods a second to preemption
              runbook: docs/runbooks.md#volcanopreemptionspike

  - name: an idle leader and a handover are no stall, but a pass that never ends is
    interval: 1m
    input_series:
      - {series: 'muster_scheduler_pass_age_seconds{instance="a"}', values: 0 0 0 0 stale}
      - {series: 'muster_scheduler_pass_age_seconds{instance="b"}', values: _ _ _ _ _ 0 0 0 70+60x5}
      - {series: 'muster_watches_connected{instance="a"}', values: 1x15}
      - {series: 'muster_watches_connected{instance="b"}', values: 1x15}
    alert_rule_test:
      - {alertname: MusterSchedulerStalled, eval_time: 3m}
      - {alertname: MusterSchedulerStalled, eval_time: 6m}
      - {alertname: MusterSchedulerStalled, eval_time: 9m}
      - alertname: MusterSchedulerStalled
        eval_time: 10m
        exp_alerts: &stalled
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Muster is scheduling
              runbook: docs/runbooks.md#musterschedulerstalled

  - name: no leader
    interval: 1m
    input_series:
      - {series: 'muster_watches_connected{instance="a"}', values: 1x5}
    alert_rule_test:
      - {alertname: MusterSchedulerStalled, eval_time: 3m, exp_alerts: *stalled}

  - name: a leader that cannot see the cluster
    interval: 1m
    input_series:
      - {series: 'muster_scheduler_pass_age_seconds{instance="a"}', values: 0x5}
      - {series: 'muster_watches_connected{instance="a"}', values: 0x5}
      - {series: 'muster_watches_connected{instance="b"}', values: 1x5}
    alert_rule_test:
      - {alertname: MusterSchedulerStalled, eval_time: 3m, exp_alerts: *stalled}

  - name: the archive is down once any replica cannot write to it
    interval: 1m
    input_series:
      - {series: 'muster_dependency_up{dependency="store",instance="a"}', values: 1 0x4}
      - {series: 'muster_dependency_up{dependency="store",instance="b"}', values: 1x5}
      - {series: 'muster_dependency_up{dependency="database",instance="a"}', values: 1x5}
    alert_rule_test:
      - {alertname: MusterArchiveDown, eval_time: 2m}
      - alertname: MusterArchiveDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, dependency: store}
            exp_annotations:
              summary: The archive's store takes no writes
              runbook: docs/runbooks.md#musterarchivedown

  - name: Temporal is down once no replica reaches it
    interval: 1m
    input_series:
      - {series: 'muster_dependency_up{dependency="temporal",instance="a"}', values: 0x6}
      - {series: 'muster_dependency_up{dependency="temporal",instance="b"}', values: 1 1 1 0x3}
      - {series: 'muster_dependency_up{dependency="kubernetes",instance="a"}', values: 1x6}
    alert_rule_test:
      - {alertname: MusterTemporalDown, eval_time: 3m}
      - alertname: MusterTemporalDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Muster reaches Temporal
              runbook: docs/runbooks.md#mustertemporaldown

  - name: and so is Kubernetes
    interval: 1m
    input_series:
      - {series: 'muster_dependency_up{dependency="kubernetes",instance="a"}', values: 1 0 1 0x3}
      - {series: 'muster_dependency_up{dependency="temporal",instance="a"}', values: 1x6}
    alert_rule_test:
      - {alertname: MusterKubernetesDown, eval_time: 2m}
      - alertname: MusterKubernetesDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Muster reaches Kubernetes
              runbook: docs/runbooks.md#musterkubernetesdown

  - name: a handover is not the lack of a leader
    interval: 1m
    input_series:
      - {series: 'muster_leader{instance="a"}', values: 1 0x6}
      - {series: 'muster_leader{instance="b"}', values: 0 0 1 1 0x3}
    alert_rule_test:
      - {alertname: MusterNoLeader, eval_time: 2m}
      - alertname: MusterNoLeader
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Muster is the leader
              runbook: docs/runbooks.md#musternoleader

  - name: a grant that nobody acts on
    interval: 1m
    input_series:
      - {series: 'muster_start_delay_seconds', values: 0 70 0 30+60x4}
    alert_rule_test:
      - {alertname: MusterJobsNotStarting, eval_time: 2m}
      - alertname: MusterJobsNotStarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Jobs have room and do not start
              runbook: docs/runbooks.md#musterjobsnotstarting

  - name: a dead webhook
    interval: 1m
    input_series:
      - {series: 'muster_refused_jobs{tenant="lab"}', values: 4x5}
    alert_rule_test:
      - {alertname: MusterWritesRefused, eval_time: 1m}
      - alertname: MusterWritesRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {tenant: lab, severity: warning}
            exp_annotations:
              summary: Kubernetes refuses writes for jobs in namespace lab
              runbook: docs/runbooks.md#musterwritesrefused

  - name: an empty Temporal
    interval: 1m
    input_series:
      - {series: 'muster_stranded_jobs', values: 0 12x4}
    alert_rule_test:
      - {alertname: MusterJobsStranded, eval_time: 1m}
      - alertname: MusterJobsStranded
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No workflow serves 12 jobs
              runbook: docs/runbooks.md#musterjobsstranded

  - name: a suspect node, and then two that are set aside
    interval: 1m
    input_series:
      - {series: 'muster_bad_nodes{state="Suspect"}', values: 1x9}
      - {series: 'muster_bad_nodes{state="SetAside"}', values: 0x3 2x5}
    alert_rule_test:
      - {alertname: MusterNodeSetAside, eval_time: 3m}
      - alertname: MusterNodeSetAside
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Pods keep failing on 2 nodes, which are set aside
              runbook: docs/runbooks.md#musternodesetaside

  - name: a spoilt queue
    interval: 1m
    input_series:
      - {series: 'muster_unreadable_objects{kind="Queue"}', values: 1x5}
      - {series: 'muster_unreadable_objects{kind="PodGroup"}', values: 0x5}
    alert_rule_test:
      - {alertname: MusterUnreadableObjects, eval_time: 1m}
      - alertname: MusterUnreadableObjects
        eval_time: 2m
        exp_alerts:
          - exp_labels: {kind: Queue, severity: warning}
            exp_annotations:
              summary: Muster cannot read a Queue
              runbook: docs/runbooks.md#musterunreadableobjects

  - name: a duty that fails again and again, and one that failed once
    interval: 1m
    input_series:
      - {series: 'muster_leader_duty_failures_total{duty="Janitor"}', values: 0+30x9}
      - {series: 'muster_leader_duty_failures_total{duty="Waker"}', values: 0 1x9}
    alert_rule_test:
      - {alertname: MusterDutyFailing, eval_time: 2m}
      - alertname: MusterDutyFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {duty: Janitor, severity: warning}
            exp_annotations:
              summary: The leader's Janitor keeps failing
              runbook: docs/runbooks.md#musterdutyfailing
