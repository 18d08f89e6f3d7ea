{{- /* Roles outside the release's namespace carry its name, so that two releases do not meet. */}}
{{- $name := printf "%s-%s" .Release.Namespace (include "aloft.name" .) }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" (include "aloft.name" .) "namespace" .Release.Namespace) -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "aloft.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.serviceAccountAnnotations }}
{{- range .Values.taskNamespaces }}
{{- if eq . $.Release.Namespace }}
{{- fail "taskNamespaces names the server's own namespace, where its Secrets are; choose another" }}
{{- end }}
{{- if $.Values.createTaskNamespaces }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote . }}}
rules: {{ ($.Files.Get "files/role.yaml" | fromYaml).rules | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ quote . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- if and .Values.readCluster .Values.taskNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules: {{ (.Files.Get "files/clusterrole.yaml" | fromYaml).rules | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ toJson $subjects }}
{{- end }}
