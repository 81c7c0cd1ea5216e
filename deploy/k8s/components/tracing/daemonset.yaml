apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ebpmu
spec:
  template:
    spec:
      containers:
        - name: ebpmu
          workingDir: /captures
          volumeMounts:
            - name: captures
              mountPath: /captures
      volumes:
        - name: captures
          emptyDir:
            sizeLimit: 1Gi
