# Deleting a CRD or a namespace deletes the Configurations in it, so `kubectl delete -k deploy` is refused
# for whatever has the label akri.sh/keep. The finalizers keep this policy active if that command is run again.
# docs/install.md shows how to purge. Helm deletes neither kind, so the chart has no need of this.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-keep
  finalizers: [akri.sh/keep]
spec:
  failurePolicy: Fail
  matchConstraints:
    objectSelector:
      matchLabels: {akri.sh/keep: "true"}
    resourceRules:
      - {operations: [DELETE], apiGroups: [apiextensions.k8s.io], apiVersions: [v1], resources: [customresourcedefinitions]}
      - {operations: [DELETE], apiGroups: [""], apiVersions: [v1], resources: [namespaces, serviceaccounts]}
      - {operations: [DELETE], apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], resources: [clusterroles, clusterrolebindings]}
  validations:
    # A namespace that is being deleted must not hang on what is in it.
    - expression: oldObject.kind == 'ServiceAccount' && has(namespaceObject.metadata.deletionTimestamp)
      reason: Forbidden
      message: Petiole keeps this when it is uninstalled, so that no Configuration is lost; to delete it, first remove its label akri.sh/keep
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-keep
  finalizers: [akri.sh/keep]
spec:
  policyName: petiole-keep
  validationActions: [Deny]
