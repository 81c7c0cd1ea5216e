apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ebpmu
  labels:
    app.kubernetes.io/name: ebpmu
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ebpmu
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
      # A node's old pod must end before its new one starts, since a history takes only one writer.
      maxSurge: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ebpmu
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      terminationGracePeriodSeconds: 10
      containers:
        - name: ebpmu
          image: ebpmu
          args:
            - export
            - --listen=:9788
            - --waits
          ports:
            - name: metrics
              containerPort: 9788
          securityContext:
            # Kubernetes gives added capabilities to no other user.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON]
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              cpu: "1"
              # The BPF maps count too, and `ebpmu top --waits` in this pod has its own.
              memory: 384Mi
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
              # On a hybrid host the tree is a mount below this one.
              recursiveReadOnly: IfPossible
            # The names of the links are enough. The logs that they lead to stay out of reach.
            - name: container-names
              mountPath: /var/log/containers
              readOnly: true
      volumes:
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: container-names
          hostPath: {path: /var/log/containers, type: Directory}
