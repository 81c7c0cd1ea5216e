# Adds samples with whole stacks to the history, and does not serve them. It needs the recorder component.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../../process-access
patches:
  - target: {kind: DaemonSet, name: ebpmu}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --profile}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --no-pprof}
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/memory, value: 256Mi}
