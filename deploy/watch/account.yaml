apiVersion: v1
kind: ServiceAccount
metadata:
  name: rackfit
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rackfit
rules:
  - apiGroups: [""]
    resources: [nodes, pods, persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csistoragecapacities]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rackfit
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: rackfit
subjects:
  - kind: ServiceAccount
    name: rackfit
