---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.21.0
  labels:
    akri.sh/keep: "true"
  name: instances.akri.sh
spec:
  group: akri.sh
  names:
    categories:
    - all
    kind: Instance
    listKind: InstanceList
    plural: instances
    shortNames:
    - akrii
    singular: instance
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.configurationName
      name: Config
      type: string
    - jsonPath: .spec.shared
      name: Shared
      type: boolean
    - jsonPath: .spec.nodes
      name: Nodes
      type: string
    - jsonPath: .status.presence
      name: Presence
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v0
    schema:
      openAPIV3Schema:
        description: |-
          Instance is one device that a Configuration found. Its status is no subresource, so that a claim
          and its holder go in one write.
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
            description: InstanceSpec has the fields of Akri's Instance.
            properties:
              brokerProperties:
                additionalProperties:
                  type: string
                default: {}
                description: BrokerProperties are the handler's properties, overridden
                  by the Configuration's.
                type: object
              capacity:
                minimum: 0
                type: integer
              cdiName:
                description: CDIName is akri.sh/<configuration>=<digest>. It is kept
                  for Akri's clients, and names no CDI device.
                type: string
              configurationName:
                type: string
              deviceUsage:
                additionalProperties:
                  type: string
                default: {}
                description: |-
                  DeviceUsage maps each taken slot to "<node>" (through the device's own resource) or to
                  "C:<id>:<node>" (through the pooled one).
                type: object
                x-kubernetes-map-type: granular
              nodes:
                default: []
                description: Nodes are the nodes that see the device.
                items:
                  type: string
                type: array
                x-kubernetes-list-type: set
              shared:
                default: false
                description: Shared is true for a device that several nodes can see.
                type: boolean
            required:
            - capacity
            - cdiName
            - configurationName
            type: object
          status:
            description: InstanceStatus adds to Akri's fields what a user, or an agent
              that lost its state file, needs to know.
            properties:
              attributes:
                additionalProperties:
                  type: string
                description: 'Attributes are what a ResourceClaim can select the device
                  by. They are set only with spec.allocation: DRA.'
                type: object
              holders:
                description: Holders has one entry for each taken slot.
                items:
                  description: Holder says who has a slot.
                  properties:
                    cdi:
                      description: |-
                        CDI is true once the runtime has started the container through CDI. Any of its users can then open
                        the device, and each restart gets the device as it is then.
                      type: boolean
                    id:
                      type: string
                    node:
                      type: string
                    outdated:
                      description: |-
                        Outdated is true if the device's files or address have changed since the container got them: at its
                        last start with CDI, and at the pod's admission without. It stays false while the container follows each re-plug.
                      type: boolean
                    pod:
                      description: Pod is <namespace>/<name>, once the kubelet has
                        recorded the grant.
                      type: string
                    replug:
                      description: Replug is set once a local device has been unplugged
                        under this holder.
                      properties:
                        count:
                          description: Count is how often the device has come back.
                          format: int32
                          type: integer
                        exposed:
                          description: Exposed is true if a running container can
                            still open a number that now belongs to another device.
                          type: boolean
                        message:
                          description: Message is the cause of a failure.
                          type: string
                        result:
                          description: Result is empty while the device is away, and
                            if no running container is older than its return.
                          type: string
                      type: object
                    resource:
                      description: Resource and ID are what the kubelet allocated.
                        With DRA they are the DeviceClass and the name in the ResourceSlice.
                      type: string
                    resourceClaim:
                      description: ResourceClaim is set if the pod got the slot through
                        DRA.
                      properties:
                        name:
                          type: string
                        namespace:
                          type: string
                        uid:
                          description: |-
                            UID is a type that holds unique ID values, including UUIDs.  Because we
                            don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                            intent and helps make sure that UIDs and names do not get conflated.
                          type: string
                      required:
                      - name
                      - namespace
                      - uid
                      type: object
                    slot:
                      description: Slot is the key in deviceUsage.
                      type: string
                  required:
                  - id
                  - node
                  - resource
                  - slot
                  type: object
                type: array
              identity:
                description: Identity recognises a device when it comes back under
                  another number or address.
                properties:
                  port:
                    description: Port is where the unit is attached. It decides when
                      Serial is empty or has been seen twice.
                    type: string
                  serial:
                    description: Serial follows the unit wherever it is plugged in.
                      It may be empty.
                    type: string
                type: object
              mode:
                description: |-
                  Mode is that of the main device file on the host, in octal. Its group is the property DEVICE_GID. They
                  decide who may open the device in a container that did not get it through CDI.
                type: string
              presence:
                description: Presence says whether a device is plugged in.
                type: string
              renamedFile:
                description: |-
                  RenamedFile is the device file that containers get at spec.containerPath, if the Configuration has one.
                  In a container, a property with this value has that path instead.
                type: string
              replaced:
                description: Replaced is true if another Instance now stands for this
                  device's unit. This one goes with its last holder.
                type: boolean
              resourceName:
                description: ResourceName is the device's own resource, if it has
                  one.
                type: string
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'spec.shared cannot change: agents would take the Instance for
            another device''s'
          rule: self.spec.shared == oldSelf.spec.shared
        - message: 'a shared Instance''s spec.configurationName and spec.cdiName cannot
            change: agents would take it for another device''s'
          rule: '!oldSelf.spec.shared || self.spec.configurationName == oldSelf.spec.configurationName
            && (!has(oldSelf.spec.cdiName) || self.spec.cdiName == oldSelf.spec.cdiName)'
        - message: 'a shared Instance''s status.identity cannot change: agents would
            take it for another device''s'
          rule: '!oldSelf.spec.shared || !has(oldSelf.status) || !has(oldSelf.status.identity)
            || !has(self.status) || has(self.status.identity) && self.status.identity
            == oldSelf.status.identity'
    served: true
    storage: true
    subresources: {}
