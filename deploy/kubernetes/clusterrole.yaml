# Optional, and read-only. Without it aloft launches all the same, but cannot look before it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aloft-reader
rules:
  # For fit checks and `gpus list`.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  # For GPUs that are served through DRA.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims]
    verbs: [list]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [get]
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloadpriorityclasses]
    verbs: [get]
  # For what is free, and for `status --kubernetes`. This shows every pod's spec;
  # leave it out if those hold secrets.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
