# Enforces spec.allowedNamespaces. The controller keeps a rule for each restricted resource in this
# object's annotations:
#
#   rule.akri.sh/cam: plant/cam lab qa    # the Configuration, then the other namespaces or *
#
# Nothing runs as this account. It is a ServiceAccount because the API server always caches those. Its
# cache of a custom resource can be late, which denies every pod, and that of ConfigMaps freezes at a reinstall.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: petiole-tenants
  namespace: petiole-system
  labels: {app.kubernetes.io/part-of: petiole}
automountServiceAccountToken: false
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-tenants
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  paramKind: {apiVersion: v1, kind: ServiceAccount}
  matchConstraints:
    resourceRules:
      # A pod's extended resources cannot change later, and ephemeral containers have none.
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
      # With DRA the scheduler writes its choice there, however the pod asked for the device.
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims/status], operations: [UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [serviceaccounts], resourceNames: [petiole-tenants], operations: [UPDATE]}
  variables:
    - name: rules
      expression: params.metadata.?annotations.orValue({})
    # For each container, each resource that is closed to this namespace, with its Configuration. An extended
    # resource is always among the limits. A name without a rule of its own may be a device's: <pooled>-<digest>.
    # A limit of 0 asks for nothing.
    - name: closed
      expression: >-
        (dyn(object).?spec.?initContainers.orValue([]) + dyn(object).?spec.?containers.orValue([])).map(c,
          c.?resources.?limits.orValue({}).map(name, name.contains('/'), [string(name), string(
            variables.rules[?('rule.' + name)].orValue(
              name.matches('-([0-9a-f]{2}){3,16}$') ? variables.rules[?('rule.' + name.substring(0, name.lastIndexOf('-')))].orValue('') : ''))])
          .filter(found, found[1] != '' && !found[1].endsWith(' *') && !found[1].startsWith(request.namespace + '/') &&
            !(found[1] + ' ').contains(' ' + request.namespace + ' ') && c.resources.limits[found[0]] != '0')
        ).filter(inContainer, size(inContainer) > 0)
    # The Configurations whose devices a ResourceClaim gives to a new pod. A pool's name starts with <namespace>/<name>.
    - name: claimed
      expression: >-
        size(dyn(object).?status.?reservedFor.orValue([])) == 0 ||
        size(dyn(object).status.reservedFor) <= size(dyn(oldObject).?status.?reservedFor.orValue([])) ? [] :
        dyn(object).status.?allocation.?devices.?results.orValue([]).map(result, result.driver == 'akri.sh' && result.pool.contains('/'),
          string(result.pool.split('/')[0] + '/' + result.pool.split('/')[1]))
    - name: closedClaims
      expression: >-
        size(variables.claimed) == 0 ? [] : variables.rules.map(key, key.startsWith('rule.'), string(variables.rules[key])).filter(rule,
          rule.split(' ', 2)[0] in variables.claimed && !rule.endsWith(' *') && !rule.startsWith(request.namespace + '/') &&
          !(rule + ' ').contains(' ' + request.namespace + ' '))
  validations:
    - expression: size(variables.rules) == 0 || size(variables.closedClaims) == 0
      reason: Forbidden
      message: the ResourceClaim has a device whose Configuration does not have this namespace in spec.allowedNamespaces
      messageExpression: >-
        'the device belongs to Configuration ' + variables.closedClaims[0].split(' ')[0] +
        ', whose spec.allowedNamespaces does not list ' + request.namespace
    - expression: size(variables.rules) == 0 || size(variables.closed) == 0
      reason: Forbidden
      message: the pod requests a resource whose Configuration does not have this namespace in spec.allowedNamespaces
      messageExpression: >-
        'the resource ' + variables.closed[0][0][0] + ' belongs to Configuration ' + variables.closed[0][0][1].split(' ')[0] +
        ', whose spec.allowedNamespaces does not list ' + request.namespace
    # To learn which rules are enforced, the controller tries a write that this refuses with the rules' hash.
    - expression: >-
        request.userInfo.username != 'system:serviceaccount:petiole-system:petiole-controller' ||
        request.resource.resource != 'serviceaccounts' || !dyn(object).metadata.?annotations[?'akri.sh/probe'].hasValue()
      messageExpression: "'in force: ' + variables.rules[?'akri.sh/rules-hash'].orValue('')"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-tenants
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-tenants
  validationActions: [Deny]
  paramRef:
    name: petiole-tenants
    namespace: petiole-system
    parameterNotFoundAction: Allow
