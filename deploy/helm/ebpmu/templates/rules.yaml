{{- if .Values.rules.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ebpmu.metadata" (list . (.Values.rules.labels | default dict)) | nindent 2 }}
spec:
  {{- /* The file is a link into deploy/k8s, which `helm package` replaces with a copy. */}}
  {{- (.Files.Get "rules.yaml" | fromYaml).spec | required "the chart's rules.yaml has no rules; copy the chart with `cp -rL`" | toYaml | nindent 2 }}
{{- end }}
