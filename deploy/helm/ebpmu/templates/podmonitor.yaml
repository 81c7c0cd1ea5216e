{{- if .Values.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "ebpmu.metadata" (list . (.Values.podMonitor.labels | default dict)) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ebpmu.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ toJson .Values.podMonitor.interval }}
      honorLabels: true
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
        - {action: replace, replacement: ebpmu, targetLabel: job}
        - {action: labeldrop, regex: namespace|pod|container}
{{- end }}
