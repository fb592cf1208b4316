# What two platforms ask for. Elsewhere these objects change nothing.
# GKE admits pods of the system priority classes only where a quota covers them.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: petiole-critical-pods
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  hard:
    pods: 1G
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
---
# On OpenShift, only this SCC admits root with host paths, the host network and a seccomp profile.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: petiole-agent-scc
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: petiole-agent-scc
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: petiole-agent-scc
subjects:
  - kind: ServiceAccount
    name: petiole-agent
    namespace: petiole-system
  - kind: ServiceAccount
    name: petiole-replug
    namespace: petiole-system
---
# OpenShift's default SCC refuses a user ID of the pod's own choosing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: petiole-controller-scc
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [nonroot-v2]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: petiole-controller-scc
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: petiole-controller-scc
subjects:
  - kind: ServiceAccount
    name: petiole-controller
    namespace: petiole-system
