# What it takes to name the functions of other processes. The components pprof, profile and tracing include it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A merge would replace the list, and with it what other components have added.
  - target: {kind: DaemonSet, name: ebpmu}
    patch: |
      - {op: add, path: /spec/template/spec/hostPID, value: true}
      - {op: add, path: /spec/template/spec/containers/0/securityContext/capabilities/add/-, value: SYS_PTRACE}
      - {op: add, path: /spec/template/spec/containers/0/securityContext/capabilities/add/-, value: DAC_READ_SEARCH}
      - {op: add, path: /spec/template/spec/containers/0/securityContext/capabilities/add/-, value: SYSLOG}
      # The runtimes' AppArmor profiles hide the mappings of the host's processes and of privileged pods.
      - {op: add, path: /spec/template/spec/containers/0/securityContext/appArmorProfile, value: {type: Unconfined}}
      # Symbol tables and unwind rules count towards it.
      - {op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 1Gi}
