{{- define "ebpmu.name" -}}
{{ contains "ebpmu" .Release.Name | ternary .Release.Name (print .Release.Name "-ebpmu") }}
{{- end }}

{{- define "ebpmu.selector" -}}
app.kubernetes.io/name: ebpmu
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end }}

{{/* Takes the root and an object's further labels. Ours win, so that the selectors keep matching. */}}
{{- define "ebpmu.labels" -}}
{{ merge (include "ebpmu.selector" (first .) | fromYaml) (last .) | toYaml }}
{{- end }}

{{- define "ebpmu.metadata" -}}
name: {{ include "ebpmu.name" (first .) | quote }}
namespace: {{ quote (first .).Release.Namespace }}
labels:
  {{- include "ebpmu.labels" . | nindent 2 }}
{{- end }}

{{- define "ebpmu.args" -}}
{{- $args := list "export" "--listen=:9788" }}
{{- if .waits }}
  {{- $args = append $args "--waits" }}
{{- end }}
{{- with .events }}
  {{- $args = append $args (print "--event=" (join "," .)) }}
{{- end }}
{{- if .maxOverhead }}
  {{- if .profile.enabled }}
    {{- fail "maxOverhead cannot limit profile.enabled, whose samples need their threads counted all the time" }}
  {{- end }}
  {{- $args = append $args (print "--max-overhead=" .maxOverhead) }}
{{- end }}
{{- if .recorder.enabled }}
  {{- /* The kubelet makes a host path that all can list, so the recorder makes a private folder in it. */}}
  {{- $args = append $args "--record=/var/lib/ebpmu/history" }}
  {{- $args = concat $args (list (print "--keep=" .recorder.keep) (print "--max-size=" .recorder.maxSize)) }}
{{- end }}
{{- if .profile.enabled }}
  {{- if not (or .recorder.enabled .profile.pprof) }}
    {{- fail "profile.enabled needs recorder.enabled or profile.pprof, or else its samples would go nowhere" }}
  {{- end }}
  {{- $args = append $args (empty .profile.events | ternary "--profile" (print "--profile=" (join "," .profile.events))) }}
  {{- if not .profile.pprof }}
    {{- $args = append $args "--no-pprof" }}
  {{- end }}
{{- else if .profile.pprof }}
  {{- fail "profile.pprof needs profile.enabled, which takes the samples" }}
{{- end }}
{{- range concat $args (.extraArgs | default list) }}
{{- /* The kubelet would expand $(NAME), and halves each $$. */}}
- {{ replace "$" "$$" . | toJson }}
{{- end }}
{{- end }}

{{/* The BPF maps count as memory, and so do the symbol tables of a profile or a trace. */}}
{{- define "ebpmu.resources" -}}
requests:
  cpu: 50m
  memory: {{ ternary "256Mi" "128Mi" .profile.enabled }}
limits:
  cpu: "1"
  memory: {{ ternary "1Gi" "384Mi" (or .profile.enabled .tracing.enabled) }}
{{- end }}
