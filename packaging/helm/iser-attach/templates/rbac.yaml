{{- /* Takes (list $ KIND RULES NAMESPACE): a role, bound to the controller's account. */}}
{{- define "iser.grant" }}
{{- $root := first . }}
{{- $kind := index . 1 }}
{{- $name := printf "%s-%s-%s" (include "iser.name" $root) $root.Release.Namespace (index . 2) }}
{{- $metadata := dict "name" $name "labels" (include "iser.labels" (list $root "controller") | fromYaml) }}
{{- with index . 3 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- include (printf "iser.rules.%s" (index . 2)) $root | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "iser.name" $root }}-controller
    namespace: {{ quote $root.Release.Namespace }}
{{- end }}

{{- define "iser.rules.provisioner" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch, update]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [events], verbs: [list, watch, create, update, patch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, volumeattachments]
  verbs: [get, list, watch]
- apiGroups: [snapshot.storage.k8s.io]
  resources: [volumesnapshots, volumesnapshotcontents]
  verbs: [get, list]
{{- end }}

{{- define "iser.rules.attacher" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [get, list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments/status], verbs: [patch]}
{{- end }}

{{- /* It needs no right to list pods, since volumes grow while they are in use. */}}
{{- define "iser.rules.resizer" }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [persistentvolumeclaims/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [list, watch, create, update, patch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattributesclasses], verbs: [get, list, watch]}
{{- end }}

{{- define "iser.rules.snapshotter" }}
- {apiGroups: [""], resources: [events], verbs: [list, watch, create, update, patch]}
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotclasses], verbs: [get, list, watch]}
- apiGroups: [snapshot.storage.k8s.io]
  resources: [volumesnapshotcontents]
  verbs: [get, list, watch, update, patch]
- {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshotcontents/status], verbs: [update, patch]}
{{- end }}

{{- define "iser.rules.leases" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete]}
{{- end }}

{{- define "iser.rules.secrets" }}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "iser.metadata" (list . "controller") | nindent 2 }}
automountServiceAccountToken: false

{{- range list "provisioner" "attacher" "resizer" "snapshotter" }}
{{- if (get $.Values.sidecars .).enabled }}
{{- include "iser.grant" (list $ "ClusterRole" . "") }}
{{- end }}
{{- end }}
{{- include "iser.grant" (list . "Role" "leases" .Release.Namespace) }}
{{- if has "*" .Values.controller.secretNamespaces }}
{{- include "iser.grant" (list . "ClusterRole" "secrets" "") }}
{{- else }}
{{- range append .Values.controller.secretNamespaces .Release.Namespace | uniq }}
{{- include "iser.grant" (list $ "Role" "secrets" .) }}
{{- end }}
{{- end }}
