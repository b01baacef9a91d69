{{- /* What values.schema.json cannot say clearly. Helm renders the last file by name first. */}}
{{- $target := .Values.target }}
{{- if not .Values.image }}
{{- fail "image is not set: build one with `podman build --target csi`, push it, and give its name" }}
{{- end }}
{{- if not (or .Values.backends $target.enabled) }}
{{- fail "there is nowhere to keep volumes: add to backends, or set target.enabled" }}
{{- end }}

{{- if $target.enabled }}
{{- if not $target.node }}
{{- fail "target.node is not set: name the node that is to hold the pool" }}
{{- end }}
{{- if not $target.chapSecret }}
{{- fail "target.chapSecret is not set, so any pod could log in as a node: name a Secret with the keys chap-user and chap-secret" }}
{{- end }}
{{- if hasKey .Values.backends $target.backend }}
{{- fail (printf "backends.%s has the name of the chart's own target: rename it, or set target.backend" $target.backend) }}
{{- end }}
{{- if and $target.rdma (not .Values.controller.rdma) }}
{{- fail "with target.rdma the controller needs RDMA devices to log in: set controller.rdma" }}
{{- end }}
{{- end }}

{{- range $name, $backend := .Values.backends }}
{{- if ne 1 (len (pick $backend "socket" "program" "target")) }}
{{- fail (printf "backends.%s: give exactly one of socket, program and target" $name) }}
{{- end }}
{{- if regexMatch "[@?]" (default "" $backend.target) }}
{{- fail (printf "backends.%s: the URL has credentials or options; put CHAP in a Secret, and the rest under login" $name) }}
{{- end }}
{{- end }}

{{- if and .Values.snapshotClasses (not .Values.sidecars.snapshotter.enabled) }}
{{- fail "snapshotClasses need the snapshotter: set sidecars.snapshotter.enabled" }}
{{- end }}

{{- /* A unix socket's path has at most 107 bytes. */}}
{{- if gt (len (printf "%s/plugins_registry/%s.sock" (clean .Values.node.kubeletDirectory) .Values.driverName)) 107 }}
{{- fail "node.kubeletDirectory and driverName are together too long for a socket's path: shorten one" }}
{{- end }}
