---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    akri.sh/keep: "true"
  name: configurations.akri.sh
spec:
  group: akri.sh
  names:
    categories:
    - all
    kind: Configuration
    listKind: ConfigurationList
    plural: configurations
    shortNames:
    - akric
    singular: configuration
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.capacity
      name: Capacity
      type: string
    - jsonPath: .status.resourceName
      name: Resource
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.devices
      name: Devices
      type: integer
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.slotsUsed
      name: Used
      type: integer
    - jsonPath: .status.slotsFree
      name: Free
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v0
    schema:
      openAPIV3Schema:
        description: Configuration says which devices to find and how to offer them
          to pods.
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
            description: ConfigurationSpec is what the user asks for.
            properties:
              allocation:
                description: |-
                  Allocation is the API through which pods get the devices: DevicePlugin, the default, or DRA.
                  After a change, pods that already have a device keep it, and count against the capacity.
                enum:
                - DevicePlugin
                - DRA
                type: string
              allowedNamespaces:
                description: |-
                  AllowedNamespaces lists the namespaces, beside the Configuration's own, whose pods may request its
                  resources. Without it any pod may. The condition Restricted says when the list is in force.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              brokerPodSpec:
                description: LegacyBrokerPodSpec is refused. It is in the schema so
                  that it is not dropped in silence.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              brokerProperties:
                additionalProperties:
                  type: string
                description: BrokerProperties are added to each device's properties,
                  and override the handler's.
                nullable: true
                type: object
              brokerSpec:
                description: BrokerSpec is the workload to run for each device.
                nullable: true
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations are added to the brokers and their Services.
                    type: object
                  brokerJobSpec:
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  brokerPodSpec:
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels are added to the brokers and their Services.
                    type: object
                  maxPerDevice:
                    description: MaxPerDevice gives a shared device fewer broker pods
                      than its capacity.
                    minimum: 1
                    type: integer
                type: object
              capacity:
                default: 1
                description: Capacity is how many containers may hold each device
                  at once.
                maximum: 10000
                minimum: 0
                type: integer
              configurationServiceSpec:
                description: ConfigurationServiceSpec is the ServiceSpec of the Service
                  over all of the brokers.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              containerPath:
                description: ContainerPath is where the main device file appears in
                  the container, such as /dev/zigbee.
                maxLength: 1024
                type: string
              discoveryHandler:
                description: DiscoveryHandler selects the handler that finds the devices.
                properties:
                  discoveryDetails:
                    description: DiscoveryDetails are the handler's own settings.
                      Built-in handlers read them as YAML.
                    type: string
                  discoveryProperties:
                    description: DiscoveryProperties are further values for the handler,
                      such as credentials.
                    items:
                      description: DiscoveryProperty is one named value, given in
                        place or by reference.
                      properties:
                        name:
                          pattern: ^[_A-Za-z][_A-Za-z0-9]*$
                          type: string
                        value:
                          nullable: true
                          type: string
                        valueFrom:
                          description: PropertySource points at a key of a Secret
                            or of a ConfigMap.
                          properties:
                            configMapKeyRef:
                              description: KeyRef names one key of an object.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                namespace:
                                  description: Namespace is the Configuration's own
                                    if empty. The agent must allow any other.
                                  type: string
                                optional:
                                  description: Optional leaves the property out when
                                    the object or the key is missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                            secretKeyRef:
                              description: KeyRef names one key of an object.
                              properties:
                                key:
                                  type: string
                                name:
                                  type: string
                                namespace:
                                  description: Namespace is the Configuration's own
                                    if empty. The agent must allow any other.
                                  type: string
                                optional:
                                  description: Optional leaves the property out when
                                    the object or the key is missing.
                                  type: boolean
                              required:
                              - name
                              type: object
                          type: object
                          x-kubernetes-validations:
                          - message: needs exactly one of secretKeyRef and configMapKeyRef
                            rule: has(self.secretKeyRef) != has(self.configMapKeyRef)
                      required:
                      - name
                      type: object
                    nullable: true
                    type: array
                  name:
                    description: Name is case-sensitive, such as udev or debugEcho.
                    minLength: 1
                    type: string
                required:
                - name
                type: object
              instanceServiceSpec:
                description: InstanceServiceSpec is the ServiceSpec of each device's
                  Service.
                nullable: true
                type: object
                x-kubernetes-preserve-unknown-fields: true
              minDevices:
                description: MinDevices keeps the Configuration from being Ready while
                  fewer devices are present.
                minimum: 0
                type: integer
              nodeLoss:
                description: NodeLoss says what becomes of a node's shared slots and
                  brokers when it stops being ready.
                properties:
                  graceSeconds:
                    description: GraceSeconds is 300 by default.
                    format: int32
                    minimum: 1
                    type: integer
                  policy:
                    description: Policy is Release by default.
                    enum:
                    - Release
                    - Hold
                    type: string
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: NodeSelector limits discovery to nodes that have all
                  of these labels.
                type: object
              perDeviceResources:
                description: PerDeviceResources, true by default, gives each device
                  a resource of its own beside the pooled one.
                type: boolean
              protocol:
                description: LegacyProtocol is refused. It is in the schema so that
                  it is not dropped in silence.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              resourceName:
                description: |-
                  ResourceName replaces akri.sh/<name> as the resource that pods request. Its domain must be
                  one that the agent allows. It cannot change.
                maxLength: 308
                type: string
              sharingScope:
                description: |-
                  SharingScope is the key of a node label. Nodes share a network device only if they have the same
                  value for it, which keeps apart sites that use the same private addresses. It cannot change.
                maxLength: 317
                type: string
              strandedPods:
                description: StrandedPods says what becomes of a pod that can no longer
                  reach its device.
                properties:
                  absentGraceSeconds:
                    description: AbsentGraceSeconds is how long a device may be away
                      first, 60 by default.
                    format: int32
                    minimum: 1
                    type: integer
                  evict:
                    description: Evict has such a pod evicted once, so that its owner
                      starts it where the device now is.
                    type: boolean
                  keepExposed:
                    description: |-
                      KeepExposed spares a pod that can still open a device number which now belongs to another device. Such a
                      pod is otherwise evicted, whatever Evict says.
                    type: boolean
                type: object
            type: object
            x-kubernetes-validations:
            - message: 'spec.protocol is from an old Akri release: put the protocol''s
                name in spec.discoveryHandler.name, and its settings, as a string,
                in spec.discoveryHandler.discoveryDetails'
              rule: '!has(self.protocol)'
            - message: 'spec.brokerPodSpec is from an old Akri release: move it to
                spec.brokerSpec.brokerPodSpec'
              rule: '!has(self.brokerPodSpec)'
            - message: spec.discoveryHandler is required
              rule: has(self.discoveryHandler) || has(self.protocol)
            - message: 'spec.resourceName cannot change: delete the Configuration
                and create it again'
              rule: has(self.resourceName) == has(oldSelf.resourceName) && (!has(self.resourceName)
                || self.resourceName == oldSelf.resourceName)
            - message: 'spec.sharingScope cannot change, since holders would go uncounted:
                stop them, then delete the Configuration and create it again'
              rule: has(self.sharingScope) == has(oldSelf.sharingScope) && (!has(self.sharingScope)
                || self.sharingScope == oldSelf.sharingScope)
          status:
            description: ConfigurationStatus is what Petiole made of a Configuration.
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
              deviceClassName:
                description: 'DeviceClassName is the DeviceClass that selects the
                  devices, with spec.allocation: DRA.'
                type: string
              devices:
                description: Devices counts those that some node sees.
                type: integer
              discoveryHash:
                description: DiscoveryHash stands for the handler's settings and the
                  node selector under which they were found.
                type: string
              knownDevices:
                description: KnownDevices let the next controller notice what was
                  lost while none ran. A long list is cut.
                items:
                  description: DeviceRecord is what is kept of a device, to outlast
                    its Instance.
                  properties:
                    address:
                      description: Address is a network device's.
                      type: string
                    displayName:
                      description: DisplayName is what a network device calls itself.
                      type: string
                    identity:
                      description: Identity is its serial, or else its port.
                      type: string
                    lastSeen:
                      description: LastSeen is when the controller found it gone.
                      format: date-time
                      type: string
                    name:
                      description: Name is its Instance's.
                      type: string
                    nodes:
                      description: Nodes are up to three of those that saw it last.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              lostDevices:
                description: |-
                  LostDevices were present, and no node sees them now. The latest comes first. One leaves the list
                  when it is back, or when the annotation akri.sh/dismissed names it.
                items:
                  description: DeviceRecord is what is kept of a device, to outlast
                    its Instance.
                  properties:
                    address:
                      description: Address is a network device's.
                      type: string
                    displayName:
                      description: DisplayName is what a network device calls itself.
                      type: string
                    identity:
                      description: Identity is its serial, or else its port.
                      type: string
                    lastSeen:
                      description: LastSeen is when the controller found it gone.
                      format: date-time
                      type: string
                    name:
                      description: Name is its Instance's.
                      type: string
                    nodes:
                      description: Nodes are up to three of those that saw it last.
                      items:
                        type: string
                      type: array
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              nodes:
                description: Nodes counts those that see a device.
                type: integer
              observedGeneration:
                format: int64
                type: integer
              resourceName:
                description: ResourceName is the pooled resource that pods request.
                  The agents write it.
                maxLength: 308
                type: string
              slotsFree:
                description: SlotsFree counts only devices that some node sees.
                type: integer
              slotsUsed:
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
