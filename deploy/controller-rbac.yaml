# These three outlast an uninstall, so that the stopping controller can say in each status that Petiole is gone.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: petiole-controller
  namespace: petiole-system
  labels: {akri.sh/keep: "true"}
  annotations: {helm.sh/resource-policy: keep}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: petiole-uninstall.petiole-system
  labels: {akri.sh/keep: "true"}
  annotations: {helm.sh/resource-policy: keep}
rules:
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [petiole-controller]
    verbs: [get]
  - apiGroups: [akri.sh]
    resources: [configurations]
    verbs: [list]
  - apiGroups: [akri.sh]
    resources: [configurations/status]
    verbs: [patch]
  - apiGroups: [akri.sh]
    resources: [agentstatuses]
    verbs: [list, delete]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list, delete]
  # To remove the labels of shared DRA devices.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: petiole-uninstall.petiole-system
  labels: {akri.sh/keep: "true"}
  annotations: {helm.sh/resource-policy: keep}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: petiole-uninstall.petiole-system
subjects:
  - kind: ServiceAccount
    name: petiole-controller
    namespace: petiole-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: petiole-controller
  labels: {app.kubernetes.io/part-of: petiole}
rules:
  # get and patch are for Akri's finalizers.
  - apiGroups: [akri.sh]
    resources: [configurations]
    verbs: [get, list, watch, patch]
  - apiGroups: [akri.sh]
    resources: [configurations/status]
    verbs: [patch]
  - apiGroups: [akri.sh]
    resources: [instances]
    verbs: [get, list, watch, update, patch, delete]
  # Some clusters ask for this before an owner reference may block deletion.
  - apiGroups: [akri.sh]
    resources: [configurations/finalizers, instances/finalizers]
    verbs: [update]
  - apiGroups: [akri.sh]
    resources: [agentstatuses]
    verbs: [list, watch]
  # patch is for the labels by which a ResourceSlice names the nodes that see a shared device. dra-policy.yaml allows no more.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # To set a resource's count to 0 on a node whose agent has died, so that no more pods are sent there.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  # patch is for adopting Akri's brokers, and for waking pods that wait for the DRA driver.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # To fail a waiting pod whose namespace a new spec.allowedNamespaces leaves out.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [list, watch, create, delete]
  # To know which slots are taken, and by which pods.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [list, watch]
  # A Job's refused pod shows only in Events.
  - apiGroups: [""]
    resources: [events]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: petiole-controller
  labels: {app.kubernetes.io/part-of: petiole}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: petiole-controller
subjects:
  - kind: ServiceAccount
    name: petiole-controller
    namespace: petiole-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: petiole-controller
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [petiole-controller]
    verbs: [get, update]
  # The rules of tenant-policy.yaml.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [petiole-tenants]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: petiole-controller
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: petiole-controller
subjects:
  - kind: ServiceAccount
    name: petiole-controller
    namespace: petiole-system
