apiVersion: v1
kind: Service
metadata: {{- include "aloft.metadata" . | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "aloft.selector" . | nindent 4 }}
  ports:
    - {name: api, port: {{ .Values.service.port }}, targetPort: api}
{{- with .Values.ingress.host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {{- include "aloft.metadata" $ | nindent 2 }}
  annotations: {{ toJson $.Values.ingress.annotations }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if $.Values.ingress.tlsSecretName }}
  tls:
    - {hosts: [{{ quote . }}], secretName: {{ quote $.Values.ingress.tlsSecretName }}}
  {{- end }}
  rules:
    - host: {{ quote . }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "aloft.name" $ }}, port: {name: api}}
{{- end }}
