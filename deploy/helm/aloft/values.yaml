# The image that the repository's Dockerfile builds, as in registry.example.com/aloft:1. Required.
image: ""
imagePullSecrets: []

# More than one needs a database.
replicas: 1

# The server's config file. Changes apply without a restart.
config: {}
  # limits: {gpus: 16, hourly_cost: 50}
  # api_server:
  #   public_url: https://aloft.example.com
  #   oidc: {issuer: https://accounts.example.com, client_id: aloft, allowed_domains: [example.com]}

# Where tasks run in this Kubernetes cluster. The first is the default, and workspaces can name the others.
# None may be the server's own. With none, the server gets no rights here.
taskNamespaces: [aloft-tasks]
# The namespaces are kept when the chart is uninstalled, as they hold users' clusters and volumes.
createTaskNamespaces: true
# Lets the server list nodes and pods, to check that a task fits and to show free GPUs.
readCluster: true

# A Secret of your own with admin-token and secret-key. Without one, the chart makes it once, and keeps it.
# Set it if the chart is rendered without access to the cluster, as by Argo CD, which would make new ones each time.
existingSecret: ""

database:
  # A Secret whose key `url` is postgresql://…. Without one, the state is in SQLite on a volume.
  secretName: ""
persistence:
  size: 50Gi
  storageClass: ""
  # For storage that ignores fsGroup, such as a host's folder: a container that runs as root first gives the volume to the server's user.
  chown: false

oidc:
  # A Secret whose key `client-secret` is that of config.api_server.oidc.client_id.
  secretName: ""

tls:
  # A kubernetes.io/tls Secret, for the server itself to serve HTTPS.
  secretName: ""

service:
  type: ClusterIP
  port: 46580

ingress:
  # Setting a host makes the Ingress. Its controller must pass WebSockets and large bodies.
  host: ""
  className: ""
  tlsSecretName: ""
  annotations:
    nginx.ingress.kubernetes.io/proxy-body-size: "0"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"

# For the credentials of clouds and of other Kubernetes clusters. The server's home is /home/aloft.
serviceAccountAnnotations: {}
env: []
envFrom: []
volumes: []
volumeMounts: []

# On storage that ignores fsGroup, set persistence.chown, or run as the user who owns the volume.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
