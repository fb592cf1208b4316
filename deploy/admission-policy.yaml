# Restricts each agent to what belongs to its own node, so that one stolen token cannot harm the others.
# The node's name comes from the token, where Kubernetes 1.30 and later put it for a pod.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-agent-agentstatuses
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [akri.sh], apiVersions: ["*"], resources: [agentstatuses], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:petiole-system:petiole-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
    - expression: "(object == null ? oldObject : object).metadata.name == variables.node"
      message: an agent may write only its own node's AgentStatus
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-agent-agentstatuses
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-agent-agentstatuses
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-agent-events
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [events], operations: [CREATE, UPDATE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:petiole-system:petiole-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
    - expression: >-
        object.?reportingInstance.orValue('') == variables.node &&
        (oldObject == null || oldObject.?reportingInstance.orValue('') == variables.node)
      message: an agent may write only Events that its own node reports
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-agent-events
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-agent-events
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-agent-configurations
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [akri.sh], apiVersions: ["*"], resources: [configurations/status], operations: [UPDATE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:petiole-system:petiole-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: old
      expression: dyn(oldObject).?status.orValue({})
    - name: new
      expression: dyn(object).?status.orValue({})
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
    - expression: >-
        [variables.old, variables.new].all(side, side.all(k, k == 'resourceName' || variables.old[?k] == variables.new[?k]))
      message: an agent may change only status.resourceName
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-agent-configurations
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-agent-configurations
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-agent-nodes
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [nodes/status], operations: [UPDATE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:petiole-system:petiole-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    # The agent's --allowed-domains in daemonset.yaml has the same list.
    - name: allowedDomains
      expression: "['squat.ai', 'devic.es']"
    - name: old
      expression: dyn(oldObject).status
    - name: new
      expression: dyn(object).status
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
    - expression: object.metadata.name == variables.node
      message: an agent may change only its own Node
    # A write to a Node's status can also change its labels and annotations.
    - expression: >-
        [dyn(oldObject).metadata, dyn(object).metadata].all(side, side.all(k,
          k in ['managedFields', 'resourceVersion'] || dyn(oldObject).metadata[?k] == dyn(object).metadata[?k])) &&
        [variables.old, variables.new].all(side, side.all(k,
          k in ['capacity', 'allocatable'] || variables.old[?k] == variables.new[?k])) &&
        oldObject.?spec == object.?spec
      message: an agent may change only a Node's capacity and allocatable
    - expression: >-
        [[variables.old, variables.new], [variables.new, variables.old]].all(pair,
          pair[0].?capacity.orValue({}).all(k,
            k.startsWith('akri.sh/') || pair[1].?capacity[?k] == pair[0].?capacity[?k] ||
            (k.contains('/') && (k.split('/')[0].endsWith('.akri.sh') || k.split('/')[0] in variables.allowedDomains))))
      message: an agent may change capacity only under akri.sh, its subdomains and the allowed domains
    - expression: >-
        [[variables.old, variables.new], [variables.new, variables.old]].all(pair,
          pair[0].?allocatable.orValue({}).all(k,
            k.startsWith('akri.sh/') || pair[1].?allocatable[?k] == pair[0].?allocatable[?k] ||
            (k.contains('/') && (k.split('/')[0].endsWith('.akri.sh') || k.split('/')[0] in variables.allowedDomains))))
      message: an agent may change allocatable only under akri.sh, its subdomains and the allowed domains
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-agent-nodes
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-agent-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-agent-instances
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [akri.sh], apiVersions: ["*"], resources: [instances], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:petiole-system:petiole-agent'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    # The Instance before and after. It is empty before creation and after deletion.
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject)"
    - name: new
      expression: "object == null ? dyn({}) : dyn(object)"
    - name: sides
      expression: "[variables.old, variables.new]"
    # What belongs to other nodes, in the old and in the new object.
    - name: otherNodes
      expression: variables.sides.map(side, side.?spec.?nodes.orValue([]).filter(n, n != variables.node))
    - name: otherHolders
      expression: variables.sides.map(side, side.?status.?holders.orValue([]).filter(h, h.node != variables.node))
    - name: usage
      expression: variables.sides.map(side, side.?spec.?deviceUsage.orValue({}))
    - name: changedSlots
      expression: variables.usage.map(side, side.filter(k, variables.usage[0][?k] != variables.usage[1][?k]))
    - name: labels
      expression: variables.sides.map(side, side.?metadata.?labels.orValue({}))
    # The labels that changed, apart from the agent's own. A node's name of over 63 characters is cut
    # there and ends in a hash that CEL cannot compute, so only its start is compared.
    - name: changedLabels
      expression: >-
        variables.labels.map(side, side.filter(k, variables.labels[0][?k] != variables.labels[1][?k] &&
          !(size(variables.node) <= 63 ? k == 'seen-by.akri.sh/' + variables.node :
            k.startsWith('seen-by.akri.sh/' + variables.node.substring(0, 54).find('^.*[a-z0-9]') + '-'))))
    - name: updatesShared
      expression: request.operation == 'UPDATE' && variables.old.spec.?shared.orValue(false)
    # Akri's Instances have no identity. The first agent to join one sets the identity and its label.
    - name: identifies
      expression: "!variables.old.?status.?identity.hasValue() && !('akri.sh/identity' in variables.labels[0])"
  validations:
    - expression: variables.node != ''
      message: the agent's token must be bound to a pod on a node
    - expression: sets.equivalent(variables.otherNodes[0], variables.otherNodes[1])
      message: an agent may not add or remove another node, nor delete an Instance that lists one
    - expression: >-
        [0, 1].all(i, variables.changedSlots[i].all(k, [variables.usage[i][k]].all(user,
          user in ['', variables.node] ||
          (user.startsWith('C:') && user.split(':', 3)[?2].orValue('') == variables.node))))
      message: an agent may not change another node's slot, nor delete an Instance that has one
    - expression: >-
        variables.otherHolders[0] == variables.otherHolders[1] ||
        (size(variables.otherHolders[0]) == size(variables.otherHolders[1]) &&
          sets.equivalent(variables.otherHolders[0], variables.otherHolders[1]))
      message: an agent may not change another node's holder, nor delete an Instance that has one
    - expression: request.operation == 'DELETE' || variables.changedLabels.all(side, side.all(k, !k.startsWith('seen-by.akri.sh/')))
      message: an agent may not change another node's seen-by label
    # A node that still holds a shared device, but no longer sees it, re-creates its Instance with empty spec.nodes.
    - expression: >-
        request.operation == 'DELETE' || variables.updatesShared ||
        variables.new.spec.?nodes.orValue([]) == [variables.node] ||
        (request.operation == 'CREATE' && variables.new.spec.?shared.orValue(false))
      message: a new or local Instance must list only the agent's own node
    - expression: >-
        variables.new.?metadata.?finalizers.orValue([]).all(f, f in variables.old.?metadata.?finalizers.orValue([]))
      message: an agent may not add a finalizer
    - expression: >-
        !variables.updatesShared || (
          variables.changedLabels.all(side, side.all(k, k == 'akri.sh/identity' && variables.identifies)) && variables.sides.all(side,
          side.metadata.all(k, k in ['labels', 'generation', 'managedFields', 'resourceVersion'] ||
            variables.old.metadata[?k] == variables.new.metadata[?k]) &&
          side.spec.all(k, k in ['nodes', 'deviceUsage', 'capacity', 'brokerProperties'] ||
            variables.old.spec[?k] == variables.new.spec[?k]) &&
          side.?status.orValue({}).all(k, k in ['holders', 'presence', 'resourceName', 'attributes'] ||
            (k == 'identity' && variables.identifies) || variables.old.?status[?k] == variables.new.?status[?k])))
      message: in a shared Instance an agent may change only its own entries, capacity, brokerProperties, presence, resourceName and attributes
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-agent-instances
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-agent-instances
  validationActions: [Deny]
---
# Applies to every user. Agents find a shared Instance by its status.identity, so the status may be removed only together
# with the identity's label, as a return to Akri does. The CRD makes the identity immutable, but its rules cannot see labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: petiole-shared-identity
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [UPDATE], apiGroups: [akri.sh], apiVersions: ["*"], resources: [instances]}
  validations:
    - expression: >-
        !oldObject.spec.?shared.orValue(false) || !has(oldObject.status) || has(object.status) ||
        !has(object.metadata.labels) || !('akri.sh/identity' in object.metadata.labels)
      message: "a shared Instance's status cannot be removed: agents would take it for another device's"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: petiole-shared-identity
  labels: {app.kubernetes.io/part-of: petiole}
spec:
  policyName: petiole-shared-identity
  validationActions: [Deny]
