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
