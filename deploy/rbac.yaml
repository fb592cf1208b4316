apiVersion: v1
kind: ServiceAccount
metadata:
  name: petiole-agent
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
---
# RBAC cannot say "only your own node's": admission-policy.yaml narrows the writes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: petiole-agent
  labels: {app.kubernetes.io/part-of: petiole}
rules:
  - apiGroups: [akri.sh]
    resources: [configurations]
    verbs: [list, watch]
  # To store the resource name that a Configuration was given.
  - apiGroups: [akri.sh]
    resources: [configurations/status]
    verbs: [patch]
  - apiGroups: [akri.sh]
    resources: [instances]
    verbs: [get, list, watch, create, update, delete]
  # Some clusters ask for delete before an update may change the owner.
  - apiGroups: [akri.sh]
    resources: [agentstatuses]
    verbs: [get, list, watch, create, update, delete]
  # For the labels that a nodeSelector matches, and the container runtime's name.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # To tell the scheduler of new counts ahead of the kubelet.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # To see when a slot's holder ends. Each agent asks only for its own node's.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # These two are used only once a Configuration has spec.allocation: DRA.
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: petiole-agent
  labels: {app.kubernetes.io/part-of: petiole}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: petiole-agent
subjects:
  - kind: ServiceAccount
    name: petiole-agent
    namespace: petiole-system
---
# Bound nowhere. A RoleBinding to it lets discoveryProperties use one namespace's Secrets and ConfigMaps.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: petiole-references
  labels: {app.kubernetes.io/part-of: petiole}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get]
