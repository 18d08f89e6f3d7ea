{{- define "aloft.name" -}}
{{ contains "aloft" .Release.Name | ternary .Release.Name (printf "%s-aloft" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "aloft.selector" -}}
app.kubernetes.io/name: aloft
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "aloft.metadata" -}}
name: {{ include "aloft.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "aloft.selector" . | nindent 2 }}
{{- end }}

{{- define "aloft.secret" -}}
{{ .Values.existingSecret | default (include "aloft.name" .) }}
{{- end }}
