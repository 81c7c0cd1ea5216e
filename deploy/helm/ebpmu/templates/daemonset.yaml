{{- /* deploy/k8s gives the reasons for these settings, and tests/deploy/test_chart.py holds the two equal. */}}
{{- $readsProcesses := or .Values.profile.enabled .Values.tracing.enabled -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "ebpmu.metadata" (list . dict) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "ebpmu.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
      maxSurge: 0
  template:
    metadata:
      labels:
        {{- include "ebpmu.labels" (list . (.Values.podLabels | default dict)) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- range $key := list "affinity" "hostNetwork" "imagePullSecrets" "nodeSelector" "priorityClassName" "tolerations" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if $readsProcesses }}
      hostPID: true
      {{- end }}
      terminationGracePeriodSeconds: {{ ternary 60 10 .Values.recorder.enabled }}
      containers:
        - name: ebpmu
          image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | toJson }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            {{- include "ebpmu.args" .Values | trim | nindent 12 }}
          {{- if .Values.tracing.enabled }}
          workingDir: /captures
          {{- end }}
          ports:
            - name: metrics
              containerPort: 9788
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {{ toJson .Values.security.seccompProfile }}
            {{- with .Values.security.seLinuxOptions }}
            seLinuxOptions: {{ toJson . }}
            {{- end }}
            {{- if $readsProcesses }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - PERFMON
                {{- if .Values.security.sysAdmin }}
                - SYS_ADMIN
                {{- end }}
                {{- if $readsProcesses }}
                - SYS_PTRACE
                - DAC_READ_SEARCH
                - SYSLOG
                {{- end }}
          resources: {{ mergeOverwrite (include "ebpmu.resources" .Values | fromYaml) (.Values.resources | default dict) | toJson }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - name: cgroups
              mountPath: /host/sys/fs/cgroup
              readOnly: true
              recursiveReadOnly: IfPossible
            - name: container-names
              mountPath: /var/log/containers
              readOnly: true
            {{- if .Values.recorder.enabled }}
            - name: history
              mountPath: /var/lib/ebpmu
            {{- end }}
            {{- if .Values.tracing.enabled }}
            - name: captures
              mountPath: /captures
            {{- end }}
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: container-names
          hostPath: {path: /var/log/containers, type: Directory}
        {{- if .Values.recorder.enabled }}
        - name: history
          hostPath: {path: {{ toJson .Values.recorder.hostPath }}, type: DirectoryOrCreate}
        {{- end }}
        {{- if .Values.tracing.enabled }}
        - name: captures
          emptyDir: {sizeLimit: 1Gi}
        {{- end }}
