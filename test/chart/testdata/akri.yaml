# Every key of Akri's chart, as `helm get values --all` gives them: with its nulls and empty strings.
useLatestContainers: false
useDevelopmentContainers: true
imagePullSecrets: []
kubernetesDistro: ""
cleanupHook: {enabled: true}
crds: {group: akri.sh, version: v0}
rbac: {enabled: true}
prometheus: {enabled: false, endpoint: /metrics, port: 8080, portName: metrics}
controller:
  enabled: true
  image: &image {repository: example.com/akri/part, tag: null, pullPolicy: Always}
  securityContext:
    {runAsUser: 1000, allowPrivilegeEscalation: false, runAsNonRoot: true, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
  onlyOnControlPlane: false
  allowOnControlPlane: true
  linuxOnly: true
  nodeSelectors: {}
  tolerations: []
  resources: &resources {memoryRequest: 11Mi, cpuRequest: 10m, memoryLimit: 100Mi, cpuLimit: 26m}
agent:
  enabled: true
  full: false
  image: {<<: *image, fullRepository: example.com/akri/agent-full, pullPolicy: ""}
  securityContext: {privileged: true}
  host:
    discoveryHandlers: /var/lib/akri
    kubeletDevicePlugins: /var/lib/kubelet/device-plugins
    kubeletPodResources: /var/lib/kubelet/pod-resources
    containerRuntimeSocket: ""
    crictl: /usr/bin/crictl
    dockerShimSock: /var/run/dockershim.sock
    udev:
  allowDebugEcho: false
  linuxOnly: true
  nodeSelectors: {}
  tolerations: []
  resources: *resources
custom:
  configuration:
    <<: &configuration
      enabled: false
      brokerProperties: {}
      capacity: 1
      brokerPod: &pod
        image: &noImage {repository: null, tag: latest, pullPolicy: ""}
        env: {}
        envFrom: {secretRef: [], configMapRef: []}
        volumes: []
        volumeMounts: []
        resources: *resources
      brokerJob: {image: *noImage, command: null, restartPolicy: OnFailure, resources: *resources, backoffLimit: 2, parallelism: 1, completions: 1}
      createInstanceServices: true
      instanceService: &service {name: akri-service, type: ClusterIP, port: 6052, targetPort: 6052, protocol: TCP}
      createConfigurationService: true
      configurationService: *service
    name: akri-custom
    discoveryHandlerName:
    discoveryDetails: ""
  discovery:
    <<: &discovery {enabled: false, image: *image, useNetworkConnection: false, port: 10000, nodeSelectors: {}, resources: *resources}
    name: akri-custom-discovery
    image: *noImage
debugEcho:
  configuration: {<<: *configuration, name: akri-debug-echo, discoveryDetails: {descriptions: [foo0, foo1]}, shared: true}
  discovery: *discovery
onvif:
  configuration:
    <<: *configuration
    name: akri-onvif
    discoveryDetails:
      {ipAddresses: &all {action: Exclude, items: []}, macAddresses: *all, scopes: *all, uuids: *all, discoveryTimeoutSeconds: 1}
    discoveryProperties:
    instanceService: {<<: *service, portName: grpc}
    configurationService: {<<: *service, portName: grpc}
  discovery: *discovery
opcua:
  configuration:
    <<: *configuration
    name: akri-opcua
    discoveryDetails: {discoveryUrls: ["opc.tcp://localhost:4840/"], applicationNames: *all}
    mountCertificates: false
  discovery: *discovery
udev:
  configuration:
    <<: *configuration
    name: akri-udev
    discoveryDetails: {groupRecursive: false, udevRules: null, permissions: rwm}
    brokerPod: {<<: *pod, securityContext: {}}
    instanceService: &port {portName: grpc, type: ClusterIP, port: 80, targetPort: 8083, protocol: TCP}
    configurationService: *port
  discovery: {<<: *discovery, host: {udev: /run/udev}}
webhookConfiguration:
  enabled: true
  name: akri-webhook-configuration
  caBundle: null
  image: *image
  certImage: {reference: example.com/certgen, tag: v1.1.1, pullPolicy: IfNotPresent}
  onlyOnControlPlane: false
  allowOnControlPlane: true
  nodeSelectors: {}
  tolerations: []
  resources: *resources
nameOverride: leaf
fullnameOverride: leaf
serviceAccount: {create: true, name: leaf}
