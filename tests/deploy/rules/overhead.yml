rule_files: [ebpmu.rules.yml]
evaluation_interval: 30s
tests:
  - name: the node a is within its budget, and b counts a tenth of the time
    interval: 30s
    input_series:
      - {values: 0+120x50, series: 'ebpmu_cpu_capacity_seconds_total{node="a"}'}
      - {values: 0+1.5x50, series: 'ebpmu_overhead_seconds_total{node="a", part="counting"}'}
      - {values: 0+0.375x50, series: 'ebpmu_overhead_seconds_total{node="a", part="exporter"}'}
      - {values: 0+0x50, series: 'ebpmu_lost_total{node="a", cause="paused_waits_ms"}'}
      - {values: 0+15x50, series: 'ebpmu_container_run_queue_seconds_total{node="a", pod="web", cause="host"}'}
      - {values: 0+30000x50, series: 'ebpmu_lost_total{node="b", cause="paused_waits_ms"}'}
      - {values: 0+27000x50, series: 'ebpmu_lost_total{node="b", cause="paused_counting_ms"}'}
      - {values: 7+0x50, series: 'ebpmu_container_run_queue_seconds_total{node="b", pod="web", cause="host"}'}
      - {values: 0.1+0x50, series: 'ebpmu_event_coverage_ratio{node="b", event="cycles"}'}
      - {values: 1+0x50, series: 'ebpmu_event_available{node="b", event="cycles"}'}
    promql_expr_test:
      - expr: node:ebpmu_overhead_share:rate2m
        eval_time: 5m
        exp_samples: [{value: 0.015625, labels: 'node:ebpmu_overhead_share:rate2m{node="a"}'}]
      - expr: node:ebpmu_paused_waits:rate2m > 0
        eval_time: 5m
        exp_samples: [{value: 1, labels: 'node:ebpmu_paused_waits:rate2m{node="b"}'}]
      - expr: pod:ebpmu_run_queue_seconds:rate2m
        eval_time: 5m
        exp_samples: [{value: 0.5, labels: 'pod:ebpmu_run_queue_seconds:rate2m{node="a", pod="web", cause="host"}'}]
    alert_rule_test:
      - {alertname: EbpmuLowCoverage, eval_time: 20m, exp_alerts: []}
      - {alertname: EbpmuLosingData, eval_time: 20m, exp_alerts: []}
      - alertname: EbpmuOverBudget
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations:
              summary: An exporter measures less, to keep to its budget.
              description: b is past --max-overhead, so its waits are missing, and its counts may be estimates.
