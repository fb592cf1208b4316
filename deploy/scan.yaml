# Bound nowhere. A ClusterRoleBinding to it allows kubectl petiole scan, and suggest and try with --node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: petiole-scan
  labels: {app.kubernetes.io/part-of: petiole}
rules:
  - apiGroups: [akri.sh]
    resources: [agentstatuses]
    verbs: [get, list, patch]
  # For the labels that a nodeSelector matches.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
---
# RBAC cannot say "only spec". Without this, whoever may ask for a scan could falsify an agent's report.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-scan
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [akri.sh], apiVersions: ["*"], resources: [agentstatuses], operations: [UPDATE]}
  matchConditions:
    - name: may-only-patch
      expression: "!authorizer.requestResource.check('update').allowed()"
  validations:
    - expression: >-
        dyn(oldObject).?status == dyn(object).?status &&
        [dyn(oldObject).metadata, dyn(object).metadata].all(side, side.all(k,
          k in ['generation', 'managedFields', 'resourceVersion'] || dyn(oldObject).metadata[?k] == dyn(object).metadata[?k]))
      message: without the right to update AgentStatuses, you may change only spec.scan
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-scan
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-scan
  validationActions: [Deny]
