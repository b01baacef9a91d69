{{- $part := list . "controller" }}
{{- $controller := .Values.controller }}
{{- $ownArguments := dict
  "provisioner" (list "--default-fstype=ext4")
  "attacher" (list "--retry-interval-max=30s")
  "resizer" (list "--handle-volume-inuse-error=false")
  "snapshotter" list }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "iser.metadata" $part | nindent 2 }}
data:
  backends.json: {{ include "iser.backends" . | toJson }}
---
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
      annotations:
        kubectl.kubernetes.io/default-container: driver
        checksum/backends: {{ include "iser.backends" . | sha256sum | quote }}
    spec:
      {{- include "iser.pod" . | nindent 6 }}
      {{- include "iser.placement" $controller | nindent 6 }}
      {{- if .Values.target.enabled }}
      {{- include "iser.onTargetNode" . | nindent 6 }}
      {{- end }}
      serviceAccountName: {{ include "iser.name" . }}-controller
      hostNetwork: {{ or $controller.hostNetwork $controller.rdma }}
      containers:
        - name: driver
          {{- include "iser.image" . | nindent 10 }}
          {{- include "iser.securityContext" $controller.rdma | nindent 10 }}
          command:
            - iser-attach-csi
            - --controller=/etc/iser-attach-csi/backends.json
            - --endpoint=/csi/csi.sock
            - "--driver-name={{ .Values.driverName }}"
            - "--initiator-prefix={{ .Values.initiatorPrefix }}"
          resources: {{ toJson $controller.resources }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: backends, mountPath: /etc/iser-attach-csi, readOnly: true}
            {{- if .Values.target.enabled }}
            - {name: pool-socket, mountPath: /run/iser-target, readOnly: true}
            {{- end }}
            {{- if $controller.rdma }}
            - {name: infiniband, mountPath: /dev/infiniband}
            {{- end }}
            {{- range $controller.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
        {{- range $name, $arguments := $ownArguments }}
        {{- $sidecar := get $.Values.sidecars $name }}
        {{- if $sidecar.enabled }}
        - name: {{ $name }}
          image: {{ quote $sidecar.image }}
          imagePullPolicy: {{ $.Values.imagePullPolicy }}
          {{- include "iser.securityContext" false | nindent 10 }}
          args:
            - --csi-address=/csi/csi.sock
            - --timeout={{ $.Values.sidecars.timeout }}
            # There is one replica, but its forerunner may be on a node that only hangs.
            - --leader-election
            {{- range concat $arguments $sidecar.extraArgs }}
            - {{ include "iser.argument" . }}
            {{- end }}
          resources: {{ toJson $.Values.sidecars.resources }}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
        {{- end }}
        {{- end }}
      volumes:
        - {name: socket, emptyDir: {}}
        - name: backends
          configMap: {name: {{ include "iser.name" . }}-controller}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt}
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
        {{- if .Values.target.enabled }}
        {{- include "iser.poolSocketVolume" . | nindent 8 }}
        {{- end }}
        {{- if $controller.rdma }}
        - name: infiniband
          hostPath: {path: /dev/infiniband, type: Directory}
        {{- end }}
        {{- range $controller.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
