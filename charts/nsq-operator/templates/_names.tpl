{{- define "nsq-operator.selector" -}}
app.kubernetes.io/name: nsq-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nsq-operator.labels" -}}
{{ include "nsq-operator.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{/* For roles, which may live outside the release's namespace beside another release's. */}}
{{- define "nsq-operator.roleName" -}}
{{ .Release.Name }}:{{ .Release.Namespace }}
{{- end }}

{{/* Takes a list: the image's values, their path for the error message, and the default tag. */}}
{{- define "nsq-operator.image" -}}
{{- $image := index . 0 -}}
{{- $hint := printf "set %s.repository, or pass the values.yaml that `cargo xtask images` writes" (index . 1) -}}
{{- $tag := required (printf "set %s.tag" (index . 1)) ($image.tag | default (index . 2)) -}}
{{ required $hint $image.repository }}:{{ $tag }}
{{- end }}
