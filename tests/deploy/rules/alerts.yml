rule_files: [ebpmu.rules.yml]
evaluation_interval: 30s
tests:
  - name: a noisy neighbour
    interval: 30s
    input_series:
      - {values: 1+0x40, series: 'ebpmu_event_available{node="a", event="LLC_MISSES"}'}
      - {values: 1+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="LLC_MISSES"}'}
      - {values: 0+900000000x40, series: 'ebpmu_container_events_total{node="a", namespace="shop", pod="batch", event="LLC_MISSES"}'}
      - {values: 0+300000000x40, series: 'ebpmu_container_events_total{node="a", namespace="shop", pod="web", event="LLC_MISSES"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="batch"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="web"}'}
    alert_rule_test:
      - {alertname: EbpmuNoisyNeighbour, eval_time: 9m, exp_alerts: []}
      - alertname: EbpmuNoisyNeighbour
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: shop, pod: batch}
            exp_annotations:
              summary: A pod causes most of the cache misses on a node that it shares.
              description: shop/batch causes 75% of the last-level cache misses on a.

  - name: its only busy neighbour is on another node
    interval: 30s
    input_series:
      - {values: 1+0x40, series: 'ebpmu_event_available{node="a", event="LLC_MISSES"}'}
      - {values: 1+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="LLC_MISSES"}'}
      - {values: 0+900000000x40, series: 'ebpmu_container_events_total{node="a", namespace="shop", pod="batch", event="LLC_MISSES"}'}
      - {values: 0+300000000x40, series: 'ebpmu_container_events_total{node="a", namespace="shop", pod="web", event="LLC_MISSES"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="batch"}'}
      - {values: 0+0.3x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="web"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="b", namespace="shop", pod="db"}'}
    alert_rule_test:
      - {alertname: EbpmuNoisyNeighbour, eval_time: 15m, exp_alerts: []}

  - name: most of a few misses
    interval: 30s
    input_series:
      - {values: 1+0x40, series: 'ebpmu_event_available{node="a", event="LLC_MISSES"}'}
      - {values: 1+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="LLC_MISSES"}'}
      - {values: 0+90000x40, series: 'ebpmu_container_events_total{node="a", namespace="shop", pod="batch", event="LLC_MISSES"}'}
      - {values: 0+30000x40, series: 'ebpmu_container_events_total{node="a", namespace="shop", pod="web", event="LLC_MISSES"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="batch"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="web"}'}
    alert_rule_test:
      - {alertname: EbpmuNoisyNeighbour, eval_time: 15m, exp_alerts: []}

  - name: the misses come from outside pods
    interval: 30s
    input_series:
      - {values: 1+0x40, series: 'ebpmu_event_available{node="a", event="LLC_MISSES"}'}
      - {values: 1+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="LLC_MISSES"}'}
      - {values: 0+900000000x40, series: 'ebpmu_container_events_total{node="a", event="LLC_MISSES"}'}
      - {values: 0+300000000x40, series: 'ebpmu_container_events_total{node="a", namespace="shop", pod="web", event="LLC_MISSES"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="web"}'}
      - {values: 0+30x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="db"}'}
    alert_rule_test:
      - {alertname: EbpmuNoisyNeighbour, eval_time: 15m, exp_alerts: []}

  - name: a node without cache events has one alert
    interval: 30s
    input_series:
      - {values: 1+0x40, series: 'ebpmu_event_available{node="a", event="cycles"}'}
      - {values: 1+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="cycles"}'}
      - {values: 0+0x40, series: 'ebpmu_event_available{node="a", event="LLC_REFERENCES"}'}
      - {values: 0+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="LLC_REFERENCES"}'}
      - {values: 0+0x40, series: 'ebpmu_event_available{node="a", event="LLC_MISSES"}'}
      - {values: 0+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="LLC_MISSES"}'}
    alert_rule_test:
      - alertname: EbpmuEventsUnavailable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, node: a}
            exp_annotations:
              summary: A node cannot count some events.
              description: a cannot count 2 of the events, so their ratios are absent. The exporter's log gives the reason.
      - {alertname: EbpmuLowCoverage, eval_time: 16m, exp_alerts: []}

  - name: low coverage
    interval: 30s
    input_series:
      - {values: 1+0x40, series: 'ebpmu_event_available{node="a", event="cycles"}'}
      - {values: 0.8+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="cycles"}'}
      - {values: 1+0x40, series: 'ebpmu_event_available{node="a", event="LLC_MISSES"}'}
      - {values: 0.25+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="LLC_MISSES"}'}
    alert_rule_test:
      - alertname: EbpmuLowCoverage
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, event: LLC_MISSES}
            exp_annotations:
              summary: An event's counts are mostly estimated.
              description: LLC_MISSES has a counter for 25% of the time on a. Count fewer events, or stop another user of the PMU.

  - name: steady losses, beside a single one and one that only coarsens the blame
    interval: 30s
    input_series:
      - {values: 0+5x40, series: 'ebpmu_lost_total{node="a", cause="delays_map_full"}'}
      - {values: 0+5x40, series: 'ebpmu_lost_total{node="a", cause="map_full"}'}
      - {values: 0 1+0x40, series: 'ebpmu_lost_total{node="a", cause="cpu_hotplug"}'}
    alert_rule_test:
      - alertname: EbpmuLosingData
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, cause: map_full}
            exp_annotations:
              summary: Counts keep missing their pod.
              description: a keeps reporting the loss map_full, which docs/limits.md explains.

  - name: hidden switches and wake-ups that are brief on one node, and long on another
    interval: 30s
    input_series:
      - {values: 0+90x40, series: 'ebpmu_lost_total{node="a", cause="missed_switches"}'}
      - {values: 0+90x40, series: 'ebpmu_lost_total{node="a", cause="missed_wakeups"}'}
      - {values: 0+0.3x40, series: 'ebpmu_missed_switch_seconds_total{node="a"}'}
      - {values: 0+90x40, series: 'ebpmu_lost_total{node="b", cause="missed_switches"}'}
      - {values: 0+90x40, series: 'ebpmu_lost_total{node="b", cause="missed_wakeups"}'}
      - {values: 0+6x40, series: 'ebpmu_missed_switch_seconds_total{node="b"}'}
    alert_rule_test:
      - alertname: EbpmuLosingData
        eval_time: 19m
        exp_alerts:
          - exp_labels: {severity: warning, node: b, cause: missed_switches}
            exp_annotations:
              summary: Counts keep missing their pod.
              description: b keeps reporting the loss missed_switches, which docs/limits.md explains.
          - exp_labels: {severity: warning, node: b, cause: missed_wakeups}
            exp_annotations:
              summary: Counts keep missing their pod.
              description: b keeps reporting the loss missed_wakeups, which docs/limits.md explains.

  - name: an exporter is down
    interval: 30s
    input_series:
      - {values: 0+0x40, series: 'up{job="ebpmu", node="a"}'}
      - {values: 1+0x40, series: 'up{job="ebpmu", node="b"}'}
      - {values: 0+0x40, series: 'up{job="other", node="b"}'}
    alert_rule_test:
      - alertname: EbpmuDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ebpmu, node: a}
            exp_annotations:
              summary: An exporter does not answer.
              description: Nothing is being collected from a.

  - name: implausible counts, beside an event without a counter
    interval: 30s
    input_series:
      - {values: 2+0x40, series: 'ebpmu_warnings{node="a"}'}
      - {values: 1+0x40, series: 'ebpmu_event_coverage_ratio{node="a", event="cycles"}'}
      - {values: 1+0x40, series: 'ebpmu_warnings{node="b"}'}
      - {values: 0+0x40, series: 'ebpmu_event_coverage_ratio{node="b", event="cycles"}'}
    alert_rule_test:
      - alertname: EbpmuImplausibleCounts
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: A node's hardware counts cannot be trusted.
              description: The counts on a are impossible for their CPU time. Check the hypervisor's vPMU.

  - name: a remainder that grows, beside one that no longer does
    interval: 30s
    input_series:
      - {values: 0+1x40, series: 'ebpmu_container_cpu_seconds_total{node="a", container="[remainder]"}'}
      - {values: 9+0x40, series: 'ebpmu_container_cpu_seconds_total{node="b", container="[remainder]"}'}
      - {values: 0+1x40, series: 'ebpmu_container_cpu_seconds_total{node="b", container="[host]"}'}
    alert_rule_test:
      - alertname: EbpmuTooManySeries
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, container: "[remainder]"}
            exp_annotations:
              summary: Some containers have no series of their own.
              description: The exporter on a is at its limit. Raise --max-series.
