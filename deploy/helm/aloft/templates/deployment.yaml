{{- $postgres := .Values.database.secretName }}
{{- $scheme := empty .Values.tls.secretName | ternary "HTTP" "HTTPS" }}
{{- if and (gt (int .Values.replicas) 1) (not $postgres) }}
{{- fail "several replicas need PostgreSQL; set database.secretName" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "aloft.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ empty $postgres | ternary "Recreate" "RollingUpdate" }}
  selector:
    matchLabels: {{- include "aloft.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "aloft.selector" . | nindent 8 }}
    spec:
      serviceAccountName: {{ include "aloft.name" . }}
      enableServiceLinks: false
      # 30 seconds for requests to finish, and 25 for the rest to clean up.
      terminationGracePeriodSeconds: 70
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      {{- if and .Values.persistence.chown (not $postgres) }}
      initContainers:
        - name: chown
          image: {{ quote .Values.image }}
          command: [chown, "{{ int .Values.podSecurityContext.runAsUser }}", /home/aloft]
          workingDir: /
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsNonRoot: false
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: home, mountPath: /home/aloft}
      {{- end }}
      containers:
        - name: server
          image: {{ required "set image to one built from aloft's Dockerfile" .Values.image | quote }}
          command: [aloft, api, start, --foreground, --deploy]
          {{- if .Values.tls.secretName }}
          args: [--tls-cert, /etc/aloft-tls/tls.crt, --tls-key, /etc/aloft-tls/tls.key]
          {{- end }}
          ports:
            - {name: api, containerPort: 46580}
          envFrom: {{ toJson .Values.envFrom }}
          env:
            - {name: HOME, value: /home/aloft}
            - {name: SKYPILOT_GLOBAL_CONFIG, value: /etc/aloft/config.yaml}
            - name: ALOFT_POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with first .Values.taskNamespaces }}
            - {name: SKYPILOT_IN_CLUSTER_NAMESPACE, value: {{ quote . }}}
            {{- end }}
            - name: ALOFT_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: {{ include "aloft.secret" . }}, key: admin-token}}
            - name: ALOFT_SECRET_KEY
              valueFrom: {secretKeyRef: {name: {{ include "aloft.secret" . }}, key: secret-key}}
            - name: ALOFT_PREVIOUS_SECRET_KEY
              valueFrom: {secretKeyRef: {name: {{ include "aloft.secret" . }}, key: previous-secret-key, optional: true}}
            {{- with $postgres }}
            - name: SKYPILOT_DB_CONNECTION_URI
              valueFrom: {secretKeyRef: {name: {{ . }}, key: url}}
            {{- end }}
            {{- with .Values.oidc.secretName }}
            - name: ALOFT_OIDC_CLIENT_SECRET
              valueFrom: {secretKeyRef: {name: {{ . }}, key: client-secret}}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          startupProbe:
            httpGet: {path: /api/v1/health, port: api, scheme: {{ $scheme }}}
            periodSeconds: 1
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /api/v1/health, port: api, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/aloft}
            - {name: tmp, mountPath: /tmp}
            - {name: config, mountPath: /etc/aloft, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/aloft-tls, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: home
          {{- if $postgres }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim: {claimName: {{ include "aloft.name" . }}}
          {{- end }}
        - {name: tmp, emptyDir: {}}
        - {name: config, configMap: {name: {{ include "aloft.name" . }}}}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ . }}}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "aloft.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "aloft.selector" . | nindent 6 }}
{{- end }}
