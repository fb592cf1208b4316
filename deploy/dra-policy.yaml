# For Dynamic Resource Allocation. On a cluster without it these policies match nothing.
# This one holds each agent to its own node's ResourceSlices.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-agent-slices
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:petiole-system:petiole-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: slices
      expression: "[dyn(oldObject), dyn(object)].filter(slice, slice != null)"
    # The node in each slice's name, which is after the first dot, and in its pool's, which is <namespace>/<name>/<node>.
    - name: named
      expression: >-
        variables.slices.map(slice, slice.metadata.name.split('.', 2)[?1].orValue('')) +
        variables.slices.map(slice, slice.spec.pool.name.split('/', 3)[?2].orValue(''))
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
    - expression: variables.slices.all(slice, slice.spec.driver == 'akri.sh' && slice.spec.?nodeName.orValue('') == variables.node)
      message: an agent may write only its own node's ResourceSlices
    # A node's name of over 63 characters is cut there and ends in a hash that CEL cannot compute, so only its start is compared.
    - expression: >-
        variables.named.all(name, size(variables.node) <= 63 ? name == variables.node :
          name.startsWith(variables.node.substring(0, 54).find('^.*[a-z0-9]') + '-'))
      message: an agent's ResourceSlices and pools must be named after its node
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-agent-slices
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-agent-slices
  validationActions: [Deny]
---
# Holds the controller to Petiole's own DRA objects and Node labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-controller-dra
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceslices, deviceclasses], operations: [CREATE, UPDATE, DELETE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes, nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: controller
      expression: request.userInfo.username == 'system:serviceaccount:petiole-system:petiole-controller'
  variables:
    - name: sides
      expression: "[dyn(oldObject), dyn(object)].filter(side, side != null)"
  validations:
    - expression: >-
        request.resource.resource != 'resourceslices' ||
        variables.sides.all(slice, slice.spec.driver == 'akri.sh' && slice.spec.?nodeName.orValue('') == '')
      message: the controller may write only the ResourceSlices of shared devices
    - expression: request.resource.resource != 'deviceclasses' || variables.sides.all(class, class.metadata.name.endsWith('.akri.sh'))
      message: the controller may write only DeviceClasses whose names end in .akri.sh
    - expression: >-
        request.resource.resource != 'nodes' || (dyn(oldObject).?spec == dyn(object).?spec && variables.sides.all(side,
          side.metadata.all(k, k in ['labels', 'managedFields', 'resourceVersion'] || dyn(oldObject).metadata[?k] == dyn(object).metadata[?k]) &&
          side.metadata.?labels.orValue({}).all(k, k.startsWith('reach.akri.sh/') ||
            dyn(oldObject).metadata.?labels[?k] == dyn(object).metadata.?labels[?k])))
      message: the controller may change only a Node's labels under reach.akri.sh
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-controller-dra
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-controller-dra
  validationActions: [Deny]
---
# Applies to the scheduler. The kubelet prepares a ResourceClaim once for all pods of a node, so the agent alone could
# not keep a second pod from sharing a slot. Refused here, that pod waits until the first has ended.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-capacity
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], resources: [resourceclaims/status], operations: [UPDATE]}
  variables:
    - name: results
      expression: dyn(object).?status.?allocation.?devices.?results.orValue([]).filter(result, result.driver == 'akri.sh')
    - name: pods
      expression: size(dyn(object).?status.?reservedFor.orValue([]))
    - name: gainsPod
      expression: size(variables.results) > 0 && variables.pods > size(dyn(oldObject).?status.?reservedFor.orValue([]))
  validations:
    - expression: "!variables.gainsPod || variables.pods == 1"
      reason: Forbidden
      message: another pod has this ResourceClaim, and sharing it would bypass the device's capacity; use a ResourceClaimTemplate
    - expression: "!variables.gainsPod || !variables.results.exists(result, result.?adminAccess.orValue(false))"
      reason: Forbidden
      message: admin access would bypass the device's capacity
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-capacity
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-capacity
  validationActions: [Deny]
