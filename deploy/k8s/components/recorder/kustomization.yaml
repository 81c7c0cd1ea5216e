# Keeps a history on each node, which outlasts the pod.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: DaemonSet, name: ebpmu}
    patch: |
      # The kubelet makes a host path that all can list, so the recorder makes a private folder in it.
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --record=/var/lib/ebpmu/history}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --keep=7d}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --max-size=1G}
      - {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: history, mountPath: /var/lib/ebpmu}}
      - op: add
        path: /spec/template/spec/volumes/-
        value: {name: history, hostPath: {path: /var/lib/ebpmu, type: DirectoryOrCreate}}
      # A stop looks up the source lines of the last captures, and waits up to 20 s for a slow disk.
      - {op: replace, path: /spec/template/spec/terminationGracePeriodSeconds, value: 60}
