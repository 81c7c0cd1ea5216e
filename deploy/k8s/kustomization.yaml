apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ebpmu
resources:
  - namespace.yaml
  - daemonset.yaml

# Where your nodes find the image that you built from the Dockerfile.
images:
  - name: ebpmu
    newName: ebpmu
    newTag: 0.1.0

# docs/kubernetes.md tells what each one grants. Take pprof or profile, not both; profile needs recorder.
components:
  # - components/pprof
  # - components/profile
  # - components/prometheus-operator
  # - components/recorder
  # - components/seccomp-unconfined
  # - components/selinux
  # - components/sys-admin
  # - components/tracing
