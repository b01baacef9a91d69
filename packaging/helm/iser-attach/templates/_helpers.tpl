{{/* What the names of this release's objects begin with. */}}
{{- define "iser.name" -}}
{{- if contains "iser-attach" .Release.Name }}{{ .Release.Name }}
{{- else }}{{ .Release.Name | trunc 40 | trimSuffix "-" }}-iser-attach{{ end }}
{{- end }}

{{/* Takes (list $ COMPONENT), as do the next two. */}}
{{- define "iser.selector" -}}
app.kubernetes.io/name: iser-attach
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "iser.labels" -}}
{{ include "iser.selector" . }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "iser.metadata" -}}
name: {{ include "iser.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels: {{- include "iser.labels" . | nindent 2 }}
{{- end }}

{{/* What every pod has. Only the sidecars talk to the API server, and they mount their own token. */}}
{{- define "iser.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Takes the values of `node` or `controller`. */}}
{{- define "iser.placement" -}}
nodeSelector: {{ toJson .nodeSelector }}
tolerations: {{ toJson .tolerations }}
priorityClassName: {{ quote .priorityClassName }}
{{- end }}

{{- define "iser.onTargetNode" -}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchFields:
            - {key: metadata.name, operator: In, values: [{{ quote .Values.target.node }}]}
{{- end }}

{{- define "iser.image" -}}
image: {{ quote .Values.image }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes whether the container needs the host's devices. Otherwise it is root in name only. */}}
{{- define "iser.securityContext" -}}
securityContext:
  runAsUser: 0
  readOnlyRootFilesystem: true
  {{- if . }}
  privileged: true
  {{- else }}
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
  {{- end }}
{{- end }}

{{/* Text as one argument. The kubelet would expand $(NAME) in it. */}}
{{- define "iser.argument" -}}
{{ replace "$" "$$" . | toJson }}
{{- end }}

{{- define "iser.poolSocketVolume" -}}
- name: pool-socket
  hostPath: {path: /run/iser-target/{{ .Values.driverName }}, type: DirectoryOrCreate}
{{- end }}

{{/* The controller's configuration file. */}}
{{- define "iser.backends" -}}
{{- $backends := deepCopy .Values.backends }}
{{- with .Values.target }}
{{- if .enabled }}
{{- $login := dict "rdma" (ternary "auto" "soft" .rdma) }}
{{- $_ := set $backends .backend (dict "socket" "/run/iser-target/pool.sock" "login" $login) }}
{{- end }}
{{- end }}
{{- dict "version" 1 "backends" $backends | toPrettyJson }}
{{- end }}
