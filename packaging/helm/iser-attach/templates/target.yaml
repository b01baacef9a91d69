{{- if .Values.target.enabled }}
{{- $part := list . "target" }}
{{- $target := .Values.target }}
# Not in the controller's pod, which holds no I/O and may restart at any time.
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "iser.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "iser.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "iser.labels" $part | nindent 8 }}
    spec:
      {{- include "iser.pod" . | nindent 6 }}
      {{- include "iser.onTargetNode" . | nindent 6 }}
      # It can run nowhere else, and pods that are drained need it to unmount their volumes.
      tolerations: [{operator: Exists}]
      priorityClassName: {{ quote .Values.node.priorityClassName }}
      hostNetwork: true
      containers:
        - name: target
          {{- include "iser.image" . | nindent 10 }}
          {{- include "iser.securityContext" $target.rdma | nindent 10 }}
          # Only the first start makes a pool: later, an empty directory is a missing mount.
          # The shell drops the line's end that a Secret made from a file has, as the driver does.
          command:
            - sh
            - -ec
            - >-
              [ -d /history/pool-was-made ] ||
              { iser-target --make-pool /pool; mkdir /history/pool-was-made; sync /history; };
              exec iser-target "$@"
              --chap-user "$$(tr -d '\r' < /etc/chap/chap-user)"
              --chap-secret-file /etc/chap/chap-secret
              {{- if $target.mutualChap }}
              --target-chap-user "$$(tr -d '\r' < /etc/chap/target-chap-user)"
              --target-chap-secret-file /etc/chap/target-chap-secret
              {{- end }}
            - iser-target
          args:
            - --pool=/pool
            - --pool-socket=/run/iser-target/pool.sock
            - "--name={{ $target.name }}"
            - --rdma={{ ternary "auto" "soft" $target.rdma }}
            {{- range $target.portals | default (list "$(NODE_ADDRESS)") }}
            - "--listen={{ . }}"
            {{- end }}
          env:
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          resources:
            requests: {{ toJson $target.requests }}
          volumeMounts:
            - {name: pool, mountPath: /pool}
            - {name: history, mountPath: /history}
            - {name: pool-socket, mountPath: /run/iser-target}
            - {name: chap, mountPath: /etc/chap, readOnly: true}
            {{- if $target.rdma }}
            - {name: infiniband, mountPath: /dev/infiniband}
            {{- end }}
      volumes:
        - name: pool
          hostPath: {path: {{ toJson $target.directory }}, type: DirectoryOrCreate}
        - name: history
          hostPath: {path: /var/lib/iser-attach/chart/{{ .Values.driverName }}, type: DirectoryOrCreate}
        {{- include "iser.poolSocketVolume" . | nindent 8 }}
        - name: chap
          secret:
            secretName: {{ quote $target.chapSecret }}
            defaultMode: 256 # 0400
            # Naming them makes a missing one an event that says so.
            items:
              {{- range $target.mutualChap | ternary (list "" "target-") (list "") }}
              - {key: {{ . }}chap-user, path: {{ . }}chap-user}
              - {key: {{ . }}chap-secret, path: {{ . }}chap-secret}
              {{- end }}
        {{- if $target.rdma }}
        - name: infiniband
          hostPath: {path: /dev/infiniband, type: Directory}
        {{- end }}
{{- end }}
