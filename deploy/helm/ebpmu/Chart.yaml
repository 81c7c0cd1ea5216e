apiVersion: v2
name: ebpmu
description: CPU performance counters, waits, a history and profiles for every pod, from an agent on each node
version: 0.1.0
appVersion: 0.1.0
# For recursiveReadOnly and appArmorProfile. The suffix admits the versions of managed clusters, such as 1.30.2-eks.
kubeVersion: ">=1.30.0-0"
