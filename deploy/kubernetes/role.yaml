# All that a user of aloft needs, in one namespace. docs/kubernetes.md says how to bind it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: aloft
rules:
  # To launch, use and remove clusters.
  - apiGroups: [""]
    resources: [pods, services]
    verbs: [get, list, watch, create, patch, delete, deletecollection]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, patch, delete]
  # For volumes.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, list, watch, create, delete]
  # To say why a pod waits, and why a cluster has gone.
  - apiGroups: [""]
    resources: [events]
    verbs: [get, list, watch, create, patch]
  # For autodown. Nobody can grant a right that they do not have themselves.
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, create, patch, delete]
