---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    akri.sh/keep: "true"
  name: agentstatuses.akri.sh
spec:
  group: akri.sh
  names:
    kind: AgentStatus
    listKind: AgentStatusList
    plural: agentstatuses
    shortNames:
    - akria
    singular: agentstatus
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="KubeletConnected")].status
      name: Kubelet
      type: string
    - jsonPath: .status.conditions[?(@.type=="ConfigurationsServed")].status
      name: Served
      type: string
    - jsonPath: .status.runtime.injection
      name: Injection
      type: string
    - jsonPath: .status.lastOutage.start
      name: Last outage
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v0
    schema:
      openAPIV3Schema:
        description: AgentStatus is one agent's report. It is named after its node,
          and written only on change.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: AgentSpec is what a user asks of one agent.
            properties:
              scan:
                description: Scan is set by kubectl petiole scan, suggest and try,
                  for the few seconds until they have their answer.
                properties:
                  key:
                    description: Key is a public key that the asker made for this
                      request alone, in base64.
                    maxLength: 128
                    type: string
                  question:
                    description: Question is JSON.
                    maxLength: 65536
                    type: string
                required:
                - key
                - question
                type: object
            type: object
          status:
            description: AgentReport is the content of an AgentStatus.
            properties:
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configurations:
                description: Configurations has an entry for each Configuration that
                  selects this node.
                items:
                  description: ConfigurationReport is how one Configuration fares
                    on one node.
                  properties:
                    devices:
                      description: Devices counts those that are present.
                      type: integer
                    message:
                      description: Message is the error, or the nearest miss when
                        nothing matched.
                      type: string
                    name:
                      type: string
                    namespace:
                      type: string
                    observedGeneration:
                      description: ObservedGeneration is the latest generation seen,
                        valid or not.
                      format: int64
                      type: integer
                    reason:
                      description: Reason says in one word how a Configuration fares
                        on a node. Events use the same words.
                      type: string
                    resourceName:
                      type: string
                    uid:
                      description: |-
                        UID is a type that holds unique ID values, including UUIDs.  Because we
                        don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                        intent and helps make sure that UIDs and names do not get conflated.
                      type: string
                    warnings:
                      items:
                        type: string
                      type: array
                  required:
                  - devices
                  - name
                  - namespace
                  - observedGeneration
                  - reason
                  - uid
                  type: object
                type: array
              lastOutage:
                description: LastOutage is the latest time that the agent could not
                  use the API server.
                properties:
                  cause:
                    description: Cause is the first failure's message.
                    type: string
                  duration:
                    description: Duration is missing while the outage lasts.
                    type: string
                  start:
                    format: date-time
                    type: string
                required:
                - cause
                - start
                type: object
              runtime:
                description: Runtime says how this node's containers get their devices.
                properties:
                  injection:
                    description: Injection goes by the runtime's default until a container
                      has shown otherwise.
                    type: string
                  message:
                    description: Message says how that is known.
                    type: string
                  version:
                    description: Version is the Node's containerRuntimeVersion, such
                      as containerd://2.2.10.
                    type: string
                type: object
              scan:
                description: Scan answers spec.scan.
                properties:
                  answer:
                    description: Answer is encrypted for that key, so the right to
                      read AgentStatuses does not reveal it. It is empty if the key
                      is unusable.
                    format: byte
                    type: string
                  key:
                    description: Key is the request's.
                    type: string
                required:
                - key
                type: object
              version:
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
