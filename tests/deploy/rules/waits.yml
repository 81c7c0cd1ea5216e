rule_files: [ebpmu.rules.yml]
evaluation_interval: 30s
tests:
  - name: a pod of two containers waits for a neighbour, for its namesake, for the host and for itself
    interval: 32s
    input_series:
      - {values: 0+8x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="web", container="app"}'}
      - {values: 0+4x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="web", container="proxy"}'}
      - {values: 0+14x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="web", container="app", cause="container"}'}
      - {values: 0+4x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="web", container="proxy", cause="container"}'}
      - {values: 0+2x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="web", container="app", cause="host"}'}
      - {values: 0+0x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="web", container="app", cause="throttled"}'}
      - {values: 0+4x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="web", container="app", holder_namespace="batch", holder_pod="indexer", holder_container="main"}'}
      - {values: 0+4x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="web", container="proxy", holder_namespace="batch", holder_pod="indexer", holder_container="main"}'}
      - {values: 0+8x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="web", container="app", holder_namespace="shop", holder_pod="web", holder_container="proxy"}'}
      - {values: 0+2x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="web", container="app", holder_namespace="test", holder_pod="web", holder_container="app"}'}
      - {values: 0+2x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="web", container="app", holder_container="[host]"}'}
      - {values: 0+8x40, series: 'ebpmu_container_caused_run_queue_seconds_total{node="a", namespace="batch", pod="indexer", container="main"}'}
      # It causes more delay than the indexer, but on other CPUs.
      - {values: 0+64x40, series: 'ebpmu_container_caused_run_queue_seconds_total{node="a", namespace="batch", pod="encoder", container="main"}'}
    promql_expr_test:
      - expr: round(32 * pod:ebpmu_run_queue_seconds:rate2m, 0.125)
        eval_time: 5m
        exp_samples:
          - {value: 18, labels: '{node="a", namespace="shop", pod="web", cause="container"}'}
          - {value: 2, labels: '{node="a", namespace="shop", pod="web", cause="host"}'}
          - {value: 0, labels: '{node="a", namespace="shop", pod="web", cause="throttled"}'}
      - expr: round(32 * pod:ebpmu_caused_run_queue_seconds:rate2m, 0.125)
        eval_time: 5m
        exp_samples:
          - {value: 8, labels: '{node="a", namespace="batch", pod="indexer"}'}
          - {value: 64, labels: '{node="a", namespace="batch", pod="encoder"}'}
      - expr: round(32 * pod:ebpmu_delayed_by_seconds:rate2m, 0.125)
        eval_time: 5m
        exp_samples:
          - {value: 8, labels: '{node="a", namespace="shop", pod="web", holder_namespace="batch", holder_pod="indexer"}'}
          - {value: 2, labels: '{node="a", namespace="shop", pod="web", holder_namespace="test", holder_pod="web"}'}
          - {value: 2, labels: '{node="a", namespace="shop", pod="web"}'}
      - expr: round(pod:ebpmu_runnable_seconds:rate2m, 1 / 1024)
        eval_time: 5m
        exp_samples:
          - {value: 1, labels: '{node="a", namespace="shop", pod="web"}'}
      - expr: round(pod:ebpmu_run_queue_share:rate2m{cause="container"}, 1 / 1024)
        eval_time: 5m
        exp_samples:
          - {value: 0.5625, labels: '{node="a", namespace="shop", pod="web", cause="container"}'}
      - expr: round(pod:ebpmu_delayed_by_share:rate2m{holder_pod="indexer"}, 1 / 1024)
        eval_time: 5m
        exp_samples:
          - {value: 0.25, labels: '{node="a", namespace="shop", pod="web", holder_namespace="batch", holder_pod="indexer"}'}
    alert_rule_test:
      - {alertname: EbpmuCpuContention, eval_time: 9m, exp_alerts: []}
      - alertname: EbpmuCpuContention
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: shop, pod: web, holder_namespace: batch, holder_pod: indexer}
            exp_annotations:
              summary: A neighbour keeps a pod waiting for a CPU.
              description: shop/web waits for batch/indexer during 25% of the time that it wants a CPU on a.

  - name: the host delays four alike, of which one is throttled, one nearly idle and one no pod
    interval: 30s
    input_series:
      - {values: 0+15x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="free"}'}
      - {values: 0+15x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="free", cause="host"}'}
      - {values: 0+0x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="free", cause="throttled"}'}
      - {values: 0+15x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="free", holder_container="[host]"}'}
      - {values: 0+15x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="limited"}'}
      - {values: 0+15x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="limited", cause="host"}'}
      - {values: 0+3x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="limited", cause="throttled"}'}
      - {values: 0+15x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="limited", holder_container="[host]"}'}
      - {values: 0+0.3x40, series: 'ebpmu_container_cpu_seconds_total{node="a", namespace="shop", pod="idle"}'}
      - {values: 0+0.3x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", namespace="shop", pod="idle", cause="host"}'}
      - {values: 0+0.3x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", namespace="shop", pod="idle", holder_container="[host]"}'}
      - {values: 0+15x40, series: 'ebpmu_container_cpu_seconds_total{node="a", container="0123456789ab"}'}
      - {values: 0+15x40, series: 'ebpmu_container_run_queue_seconds_total{node="a", container="0123456789ab", cause="host"}'}
      - {values: 0+15x40, series: 'ebpmu_container_delayed_by_seconds_total{node="a", container="0123456789ab", holder_container="[host]"}'}
    alert_rule_test:
      - alertname: EbpmuCpuContention
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, node: a, namespace: shop, pod: free}
            exp_annotations:
              summary: A neighbour keeps a pod waiting for a CPU.
              description: shop/free waits for work outside pods during 50% of the time that it wants a CPU on a.

  - name: the tail of the waits, and a pod that has none
    interval: 30s
    input_series:
      - {values: 0+980x40, series: 'ebpmu_container_run_queue_wait_seconds_bucket{pod="web", container="app", le="0.001024"}'}
      - {values: 0+1000x40, series: 'ebpmu_container_run_queue_wait_seconds_bucket{pod="web", container="app", le="0.004096"}'}
      - {values: 0+1000x40, series: 'ebpmu_container_run_queue_wait_seconds_bucket{pod="web", container="app", le="+Inf"}'}
      - {values: 7+0x40, series: 'ebpmu_container_run_queue_wait_seconds_bucket{pod="idle", container="app", le="0.001024"}'}
      - {values: 7+0x40, series: 'ebpmu_container_run_queue_wait_seconds_bucket{pod="idle", container="app", le="+Inf"}'}
    promql_expr_test:
      - expr: round(1e6 * pod:ebpmu_run_queue_wait_seconds:p99_2m)
        eval_time: 5m
        exp_samples:
          - {value: 2560, labels: '{pod="web"}'}
