# Lets `kubectl exec` run `ebpmu trace` in our pods. Whoever may do so can read any process of the node.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../../process-access
patches:
  - path: daemonset.yaml
