{{- $target := .Values.target }}
{{- $makers := list }}
{{- range $name, $backend := (include "iser.backends" . | fromJson).backends }}
{{- if not $backend.target }}{{ $makers = append $makers $name }}{{ end }}
{{- end }}

{{- range $name, $class := .Values.storageClasses }}
{{- $backend := $class.backend | default (join " " $makers) }}
{{- if not (has $backend $makers) }}
{{- fail (printf "storageClasses.%s: set backend to one that makes disks (%s)" $name (join ", " $makers | default "there is none")) }}
{{- end }}
{{- $isOwn := and $target.enabled (eq $backend $target.backend) }}
{{- $parameters := dict "backend" $backend "csi.storage.k8s.io/fstype" (default "ext4" $class.fsType) }}
{{- if and $isOwn (not $target.rdma) }}
{{- $_ := set $parameters "rdma" "soft" }}
{{- end }}
{{- with $secret := $class.chapSecret | default (ternary $target.chapSecret "" $isOwn) }}
{{- range list "controller-publish" "controller-expand" "node-stage" }}
{{- $_ := set $parameters (printf "csi.storage.k8s.io/%s-secret-name" .) $secret }}
{{- $_ := set $parameters (printf "csi.storage.k8s.io/%s-secret-namespace" .) $.Release.Namespace }}
{{- end }}
{{- end }}
{{- /* Helm would print a million as 1e+06. */}}
{{- range $key, $value := $class.parameters }}
{{- $_ := set $parameters $key (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- end }}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: {{ quote $name }}
  labels: {{- include "iser.labels" (list $ "class") | nindent 4 }}
  {{- if $class.default }}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
  {{- end }}
provisioner: {{ quote $.Values.driverName }}
allowVolumeExpansion: true
reclaimPolicy: {{ default "Delete" $class.reclaimPolicy }}
{{- with $class.mountOptions }}
mountOptions: {{ toJson . }}
{{- end }}
parameters: {{- toYaml $parameters | nindent 2 }}
{{- end }}

{{- range $name, $class := .Values.snapshotClasses }}
---
apiVersion: snapshot.storage.k8s.io/v1
kind: VolumeSnapshotClass
metadata:
  name: {{ quote $name }}
  labels: {{- include "iser.labels" (list $ "class") | nindent 4 }}
  {{- if $class.default }}
  annotations: {snapshot.storage.kubernetes.io/is-default-class: "true"}
  {{- end }}
driver: {{ quote $.Values.driverName }}
deletionPolicy: {{ default "Delete" $class.deletionPolicy }}
{{- end }}
