rule_files: [ebpmu.rules.yml]
evaluation_interval: 30s
tests:
  - name: a healthy history, one with -i 60, a restart, a brief stall, and a node that records nothing
    interval: 30s
    input_series:
      - {values: 0+6x40, series: 'ebpmu_history_saved_intervals_total{node="a"}'}
      - {values: 1+0x40, series: 'ebpmu_history_waiting_intervals{node="a"}'}
      - {values: 9+0x40, series: 'ebpmu_history_dropped_intervals_total{node="a"}'}
      - {values: 1 1 2 2 3 3 4 4 5 5 6 6 7 7 8 8 9 9 10 10 11, series: 'ebpmu_history_saved_intervals_total{node="b"}'}
      - {values: 900+6x8 1+6x30, series: 'ebpmu_history_saved_intervals_total{node="c"}'}
      - {values: 9+0x8 0+0x30, series: 'ebpmu_history_dropped_intervals_total{node="c"}'}
      - {values: 0+0x12 6+6x6 0+0x20, series: 'ebpmu_history_waiting_intervals{node="d"}'}
      - {values: 1+0x40, series: 'up{job="ebpmu", node="e"}'}
    alert_rule_test:
      - {alertname: EbpmuHistoryNotSaved, eval_time: 9m30s, exp_alerts: []}
      - {alertname: EbpmuHistoryDropping, eval_time: 9m30s, exp_alerts: []}

  - name: a full disk, on which the queue is cut back now and then, and a slow one
    interval: 30s
    input_series:
      - {values: 50+0x40, series: 'ebpmu_history_saved_intervals_total{node="a"}'}
      - {values: 1+6x6 1+6x6 1+6x6, series: 'ebpmu_history_waiting_intervals{node="a"}'}
      - {values: 0+3x40, series: 'ebpmu_history_saved_intervals_total{node="b"}'}
      - {values: 0+3x40, series: 'ebpmu_history_waiting_intervals{node="b"}'}
    alert_rule_test:
      - {alertname: EbpmuHistoryNotSaved, eval_time: 4m, exp_alerts: []}
      - alertname: EbpmuHistoryNotSaved
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: A node's history does not reach its disk.
              description: The disk of the history on a is full, slow or failing, so intervals wait in memory. The exporter's log gives the reason.
          - exp_labels: {severity: warning, node: b}
            exp_annotations:
              summary: A node's history does not reach its disk.
              description: The disk of the history on b is full, slow or failing, so intervals wait in memory. The exporter's log gives the reason.

  - name: intervals are dropped once
    interval: 30s
    input_series:
      - {values: 0+0x4 120+0x50, series: 'ebpmu_history_dropped_intervals_total{node="a"}'}
    alert_rule_test:
      - {alertname: EbpmuHistoryDropping, eval_time: 2m, exp_alerts: []}
      - alertname: EbpmuHistoryDropping
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: A node's history has a new gap.
              description: a has dropped intervals in the last 15 minutes. The exporter's log gives the reason.
      - {alertname: EbpmuHistoryDropping, eval_time: 20m, exp_alerts: []}
