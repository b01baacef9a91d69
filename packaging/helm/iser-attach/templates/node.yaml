{{- $part := list . "node" }}
{{- $kubelet := clean .Values.node.kubeletDirectory }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "iser.metadata" $part | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "iser.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "iser.labels" $part | nindent 8 }}
    spec:
      {{- include "iser.pod" . | nindent 6 }}
      {{- include "iser.placement" .Values.node | nindent 6 }}
      # It listens on no port. This spares it the wait for the pod network.
      hostNetwork: true
      containers:
        - name: driver
          {{- include "iser.image" . | nindent 10 }}
          {{- include "iser.securityContext" true | nindent 10 }}
          command:
            - iser-attach-csi
            - --node=$(NODE_NAME)
            - {{ include "iser.argument" (printf "--endpoint=%s/plugins/%s.sock" $kubelet .Values.driverName) }}
            - {{ include "iser.argument" (printf "--register=%s/plugins_registry/%s.sock" $kubelet .Values.driverName) }}
            - "--driver-name={{ .Values.driverName }}"
            - "--initiator-prefix={{ .Values.initiatorPrefix }}"
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {{ toJson .Values.node.resources }}
          volumeMounts:
            # The kubelet and the driver give each other paths, so both must see the same ones.
            - {name: kubelet, mountPath: {{ toJson $kubelet }}, mountPropagation: Bidirectional}
            - {name: runtime, mountPath: /run/iser-attach}
            - {name: dev, mountPath: /dev}
            - {name: modules, mountPath: /lib/modules, readOnly: true}
      volumes:
        - name: kubelet
          hostPath: {path: {{ toJson $kubelet }}, type: Directory}
        - name: runtime
          hostPath: {path: /run/iser-attach, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: modules
          hostPath: {path: /lib/modules}
