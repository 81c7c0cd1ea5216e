# What follows `spec:` is also a rule file for plain Prometheus:
#   sed '1,/^spec:$/d' rules.yaml > ebpmu.rules.yml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ebpmu
  labels:
    app.kubernetes.io/name: ebpmu
spec:
  groups:
    # One group, so that each rule sees what those above it have just recorded.
    - name: ebpmu
      rules:
        # An event that was off its counter for part of the window is left out, and with it every ratio that
        # needs it. The series without a pod holds the rest of the node.
        - record: pod:ebpmu_events:rate2m
          expr: |
            sum without (container, cpu, core, socket) (rate(ebpmu_container_events_total[2m]))
            and ignoring (namespace, pod, container) ebpmu_event_available == 1
            unless ignoring (namespace, pod, container) min_over_time(ebpmu_event_available[2m]) == 0
            unless ignoring (namespace, pod, container) min_over_time(ebpmu_event_coverage_ratio[2m]) == 0
        - record: node:ebpmu_events:rate2m
          expr: sum without (namespace, pod) (pod:ebpmu_events:rate2m)
        - record: pod:ebpmu_cpu_seconds:rate2m
          expr: sum without (container, cpu, core, socket) (rate(ebpmu_container_cpu_seconds_total[2m]))

        # `> 0` makes an idle pod's ratio absent instead of NaN.
        - record: pod:ebpmu_ipc:rate2m
          expr: |
            pod:ebpmu_events:rate2m{event="instructions"}
            / ignoring (event) (pod:ebpmu_events:rate2m{event="cycles"} > 0)
        - record: pod:ebpmu_llc_miss_rate:rate2m
          expr: |
            pod:ebpmu_events:rate2m{event="LLC_MISSES"}
            / ignoring (event) (pod:ebpmu_events:rate2m{event="LLC_REFERENCES"} > 0)
        - record: pod:ebpmu_llc_mpki:rate2m
          expr: |
            1000 * pod:ebpmu_events:rate2m{event="LLC_MISSES"}
            / ignoring (event) (pod:ebpmu_events:rate2m{event="instructions"} > 0)
        - record: pod:ebpmu_llc_miss_share:rate2m
          expr: |
            sum without (event) (
              pod:ebpmu_events:rate2m{event="LLC_MISSES"}
              / ignoring (namespace, pod) group_left () (node:ebpmu_events:rate2m > 0)
            )
        - record: node:ebpmu_ipc:rate2m
          expr: |
            node:ebpmu_events:rate2m{event="instructions"}
            / ignoring (event) (node:ebpmu_events:rate2m{event="cycles"} > 0)
        - record: node:ebpmu_llc_mpki:rate2m
          expr: |
            1000 * node:ebpmu_events:rate2m{event="LLC_MISSES"}
            / ignoring (event) (node:ebpmu_events:rate2m{event="instructions"} > 0)

        - record: node:ebpmu_overhead_share:rate2m
          expr: sum without (part) (rate(ebpmu_overhead_seconds_total[2m])) / rate(ebpmu_cpu_capacity_seconds_total[2m])

        # These need --waits, and no PMU. Waits that --max-overhead has paused would pass for none.
        - record: node:ebpmu_paused_waits:rate2m
          expr: sum without (cause) (rate(ebpmu_lost_total{cause="paused_waits_ms"}[2m])) / 1000
        - record: pod:ebpmu_run_queue_seconds:rate2m
          expr: |
            sum without (container, cpu, core, socket) (rate(ebpmu_container_run_queue_seconds_total[2m]))
            unless on (node) node:ebpmu_paused_waits:rate2m > 0
        - record: pod:ebpmu_caused_run_queue_seconds:rate2m
          expr: |
            sum without (container, cpu, core, socket) (rate(ebpmu_container_caused_run_queue_seconds_total[2m]))
            unless on (node) node:ebpmu_paused_waits:rate2m > 0
        - record: pod:ebpmu_run_queue_wait_seconds:p99_2m
          expr: |
            histogram_quantile(
              0.99, sum without (container, cpu, core, socket) (rate(ebpmu_container_run_queue_wait_seconds_bucket[2m]))
            ) > 0
            unless on (node) node:ebpmu_paused_waits:rate2m > 0
        # A pod's own containers are no neighbours. PromQL compares two labels only by matching them.
        - record: pod:ebpmu_delayed_by_seconds:rate2m
          expr: |
            sum without (container, holder_container, cpu, core, socket) (rate(ebpmu_container_delayed_by_seconds_total[2m]))
            unless label_replace(
              label_replace(pod:ebpmu_cpu_seconds:rate2m{pod!=""}, "holder_pod", "$1", "pod", "(.*)"),
              "holder_namespace", "$1", "namespace", "(.*)"
            )
            unless on (node) node:ebpmu_paused_waits:rate2m > 0
        # A pod wants a CPU while it runs and while it waits for one.
        - record: pod:ebpmu_runnable_seconds:rate2m
          expr: pod:ebpmu_cpu_seconds:rate2m + sum without (cause) (pod:ebpmu_run_queue_seconds:rate2m)
        - record: pod:ebpmu_run_queue_share:rate2m
          expr: |
            pod:ebpmu_run_queue_seconds:rate2m
            / ignoring (cause) group_left () (pod:ebpmu_runnable_seconds:rate2m > 0)
        - record: pod:ebpmu_delayed_by_share:rate2m
          expr: |
            pod:ebpmu_delayed_by_seconds:rate2m
            / ignoring (holder_namespace, holder_pod) group_left () (pod:ebpmu_runnable_seconds:rate2m > 0)

        # A pod that its own quota holds back needs a higher limit first, whoever else runs.
        - alert: EbpmuCpuContention
          expr: |
            pod:ebpmu_delayed_by_share:rate2m{pod!=""} > 0.2
            and pod:ebpmu_delayed_by_seconds:rate2m > 0.05
            unless ignoring (holder_namespace, holder_pod, cause) pod:ebpmu_run_queue_share:rate2m{cause="throttled"} > 0.05
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A neighbour keeps a pod waiting for a CPU.
            description: >-
              {{ $labels.namespace }}/{{ $labels.pod }} waits for
              {{ if $labels.holder_pod }}{{ $labels.holder_namespace }}/{{ $labels.holder_pod }}{{ else }}work outside pods{{ end }}
              during {{ $value | humanizePercentage }} of the time that it wants a CPU on {{ $labels.node }}.
        # Ten million misses of 64 bytes are 640 MB a second. A pod that is alone on its node disturbs nobody.
        - alert: EbpmuNoisyNeighbour
          expr: |
            pod:ebpmu_llc_miss_share:rate2m{pod!=""} > 0.5
            and ignoring (event) pod:ebpmu_events:rate2m{event="LLC_MISSES"} > 10e6
            and ignoring (namespace, pod)
              count without (namespace, pod) (pod:ebpmu_cpu_seconds:rate2m{pod!=""} > 0.1) > 1
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: A pod causes most of the cache misses on a node that it shares.
            description: >-
              {{ $labels.namespace }}/{{ $labels.pod }} causes {{ $value | humanizePercentage }} of the
              last-level cache misses on {{ $labels.node }}.
        - alert: EbpmuEventsUnavailable
          expr: count without (event) (ebpmu_event_available == 0)
          for: 15m
          labels:
            severity: info
          annotations:
            summary: A node cannot count some events.
            description: >-
              {{ $labels.node }} cannot count {{ $value }} of the events, so their ratios are absent.
              The exporter's log gives the reason.
        - alert: EbpmuLowCoverage
          # Zen 2 and 3 have four counters for eight memory channels, so there MEMORY_TRAFFIC never has more.
          expr: |
            avg_over_time(ebpmu_event_coverage_ratio{event!="MEMORY_TRAFFIC"}[5m]) < 0.5
            and ebpmu_event_available == 1
            unless ignoring (event, cause) increase(ebpmu_lost_total{cause="paused_counting_ms"}[5m]) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: An event's counts are mostly estimated.
            description: >-
              {{ $labels.event }} has a counter for {{ $value | humanizePercentage }} of the time on
              {{ $labels.node }}. Count fewer events, or stop another user of the PMU.
        # An event without a counter is a warning too, but has the alert above.
        - alert: EbpmuImplausibleCounts
          expr: avg_over_time(ebpmu_warnings[5m]) > 0.5 unless ignoring (event) ebpmu_event_coverage_ratio == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: A node's hardware counts cannot be trusted.
            description: >-
              The counts on {{ $labels.node }} are impossible for their CPU time. Check the hypervisor's vPMU.
        - alert: EbpmuTooManySeries
          expr: rate(ebpmu_container_cpu_seconds_total{container="[remainder]"}[5m]) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Some containers have no series of their own.
            description: The exporter on {{ $labels.node }} is at its limit. Raise --max-series.
        - alert: EbpmuLosingData
          # Many VMs hide a few switches and wake-ups all the time, so these count only from a tenth of a CPU.
          # With delays_map_full every count and wait still reaches its pod, and only the blame is coarser.
          expr: >-
            increase(ebpmu_lost_total{cause!~"missed_switches|missed_wakeups|delays_map_full|paused_.*"}[5m]) > 0
            or (increase(ebpmu_lost_total{cause=~"missed_switches|missed_wakeups"}[5m]) > 0
            and ignoring (cause) rate(ebpmu_missed_switch_seconds_total[5m]) > 0.1)
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: Counts keep missing their pod.
            description: >-
              {{ $labels.node }} keeps reporting the loss {{ $labels.cause }}, which docs/limits.md explains.
        - alert: EbpmuOverBudget
          expr: sum without (cause) (increase(ebpmu_lost_total{cause=~"paused_.*"}[5m])) > 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: An exporter measures less, to keep to its budget.
            description: >-
              {{ $labels.node }} is past --max-overhead, so its waits are missing, and its counts may be estimates.
        # These two need --record. One interval may always be on its way to the disk.
        - alert: EbpmuHistoryNotSaved
          expr: ebpmu_history_waiting_intervals > 1 or increase(ebpmu_history_saved_intervals_total[2m]) == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: A node's history does not reach its disk.
            description: >-
              The disk of the history on {{ $labels.node }} is full, slow or failing, so intervals wait in memory.
              The exporter's log gives the reason.
        - alert: EbpmuHistoryDropping
          expr: increase(ebpmu_history_dropped_intervals_total[15m]) > 0
          labels:
            severity: warning
          annotations:
            summary: A node's history has a new gap.
            description: >-
              {{ $labels.node }} has dropped intervals in the last 15 minutes. The exporter's log gives the reason.
        - alert: EbpmuDown
          expr: up{job="ebpmu"} == 0
          for: 10m
          labels:
            severity: warning
          annotations:
            summary: An exporter does not answer.
            description: Nothing is being collected from {{ $labels.node }}.
