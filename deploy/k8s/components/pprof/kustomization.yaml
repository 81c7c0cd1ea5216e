# In place of the profile component: also serves the samples at /debug/pprof/profile, to whoever reaches the port.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../../process-access
patches:
  - target: {kind: DaemonSet, name: ebpmu}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --profile}
      - {op: replace, path: /spec/template/spec/containers/0/resources/requests/memory, value: 256Mi}
