# docs/kubernetes.md tells what each of these grants.

# Where your nodes find the image that you built from the Dockerfile.
image:
  repository: ebpmu
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: ""
imagePullSecrets: []

# They replace the default events, which the rules need: cycles, instructions, LLC_REFERENCES and LLC_MISSES.
events: []
# The time spent waiting for a CPU, and who held it. The recorder implies it.
waits: true
# A percentage of all the node's CPU time, such as 1 or 0.5. Past it the waits pause, and then counts become estimates.
# 0 means no limit. It cannot be combined with profile.
maxOverhead: 0
# Further arguments of `ebpmu export`, such as --max-series=50000.
extraArgs: []

# A history on each node, in the folder `history` below hostPath. It outlasts the pod and the release.
recorder:
  enabled: false
  hostPath: /var/lib/ebpmu
  keep: 7d
  maxSize: 1G

# Samples with whole stacks, for the recorder, for pprof or for both. The pod can then read every process of its node.
profile:
  enabled: false
  # Empty means cpu-clock, and LLC_MISSES where there is a PMU.
  events: []
  # Serves them at /debug/pprof/profile, to whoever reaches the port.
  pprof: false

# Lets `kubectl exec` run `ebpmu trace` in the pods. Whoever may do so can read every process of the node.
tracing:
  enabled: false

security:
  # For nodes with kernel.perf_event_paranoid above 2, as on Debian and Ubuntu.
  sysAdmin: false
  # CRI-O before 1.36 needs sysAdmin, Unconfined, or Localhost with a localhostProfile that allows bpf and perf_event_open.
  seccompProfile:
    type: RuntimeDefault
  # Where SELinux is enforcing: {type: spc_t}
  seLinuxOptions: {}

# These two need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
podMonitor:
  enabled: false
  # The rules need a scrape at least every 30 s.
  interval: 15s
  labels: {}
rules:
  enabled: false
  labels: {}

# What is set here replaces that one request or limit. The defaults depend on profile and tracing.
resources: {}
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# Opens port 9788 on the node's own addresses, where no NetworkPolicy guards it.
hostNetwork: false
