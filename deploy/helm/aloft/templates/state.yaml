apiVersion: v1
kind: ConfigMap
metadata: {{- include "aloft.metadata" . | nindent 2 }}
data:
  config.yaml: {{ toYaml .Values.config | quote }}
{{- if not .Values.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "aloft.name" .)).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "aloft.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # the state cannot be read without it
data:
  admin-token: {{ get $kept "admin-token" | default (printf "sky_%s" (randAlphaNum 48) | b64enc) }}
  secret-key: {{ get $kept "secret-key" | default (randAlphaNum 48 | b64enc) }}
  {{- with get $kept "previous-secret-key" }}
  previous-secret-key: {{ . }}
  {{- end }}
{{- end }}
{{- if not .Values.database.secretName }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "aloft.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # it records clusters that may still be running
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.persistence.size }}}
{{- end }}
