{{- if .Values.daemon.enabled }}
{{- $part := list . "daemon" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "iser.metadata" $part | nindent 2 }}
data:
  iser-attach.conf: {{ .Values.daemon.config | default "version = 1;\n" | toJson }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "iser.metadata" $part | nindent 2 }}
spec:
  # A node's I/O waits while its pod is replaced, so the administrator chooses when.
  updateStrategy: {type: OnDelete}
  selector:
    matchLabels: {{- include "iser.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "iser.labels" $part | nindent 8 }}
    spec:
      {{- include "iser.pod" . | nindent 6 }}
      {{- include "iser.placement" .Values.node | nindent 6 }}
      hostNetwork: true
      # To see who holds a device, and whether the daemon before it has ended.
      hostPID: true
      containers:
        - name: daemon
          {{- include "iser.image" . | nindent 10 }}
          {{- include "iser.securityContext" true | nindent 10 }}
          # A module that this kernel lacks is no error until a volume needs it.
          command: [sh, -c, "modprobe -qa nbd loop rdma_ucm; exec iser-attachd"]
          resources:
            requests: {{ toJson .Values.daemon.requests }}
          volumeMounts:
            - {name: config, mountPath: /etc/iser-attach, readOnly: true}
            - {name: state, mountPath: /var/lib/iser-attach}
            - {name: runtime, mountPath: /run/iser-attach}
            - {name: dev, mountPath: /dev}
            - {name: udev, mountPath: /run/udev, readOnly: true}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ include "iser.name" . }}-daemon}
        - name: state
          hostPath: {path: /var/lib/iser-attach, type: DirectoryOrCreate}
        - name: runtime
          hostPath: {path: /run/iser-attach, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: udev
          hostPath: {path: /run/udev, type: DirectoryOrCreate}
        - name: modules
          hostPath: {path: /lib/modules}
{{- end }}
