# The reference for the chart's values. Names are Akri's wherever Akri has one.
# What is left empty stays as it is in the plain manifests, from which the chart is rendered.

# One image holds all programs.
image:
  repository: petiole.local/petiole
  # Empty for the chart's appVersion.
  tag: ""
  # sha256:…, which pins the image whatever the tag.
  digest: ""
  pullPolicy: IfNotPresent
# For all pods, brokers too: [{name: my-secret}]
imagePullSecrets: []

# Chooses the kubelet's directories: k8s, k3s, k0s, microk8s or talos. Empty is k8s.
kubernetesDistro: ""

# The namespaces whose Configurations are served. Empty for all.
namespaces: []
# The domains that a Configuration's resourceName may use beside akri.sh.
# The agent and its admission policy both get this list.
allowedDomains: [squat.ai, devic.es]

log:
  # debug, info, warn or error. Empty is info.
  level: ""
  # text or json. Empty is text.
  format: ""

rbac:
  # False leaves out the roles and their bindings. The service accounts stay.
  enabled: true
admissionPolicies:
  # False lets an agent's token write for other nodes, and any namespace's pods use any device.
  enabled: true

agent:
  enabled: true
  # False turns off discovery by multicast: mdns, and onvif without addresses.
  hostNetwork: true
  # Empty is ClusterFirstWithHostNet, which resolves the names of Services. Default asks only the node's resolver.
  dnsPolicy: ""
  # The port of metrics and probes, which is the node's own on the host network. Empty is 9743.
  port:
  # Directories on the node.
  host:
    # Empty for those of kubernetesDistro. A kubelet's --root-dir moves all but the first.
    kubeletDevicePlugins: ""
    kubeletPodResources: ""
    # For DRA. Empty is plugins_registry beside the pod-resources directory.
    kubeletPluginsRegistry: ""
    # Where external handlers register.
    discoveryHandlers: /var/lib/akri
    # udevd's database. Empty is /run/udev.
    udev: ""
    # Where the container runtime reads CDI specs. Empty is /var/run/cdi.
    cdi: ""
    # The agent's state: devices and taken slots, kept over reboots. Empty is /var/lib/petiole.
    state: ""
  # Namespaces whose Secrets and ConfigMaps any Configuration may use.
  referenceNamespaces: []
  # Gives every new Configuration the resource <namespace>.akri.sh/<name>.
  namespacedNames: false
  # How many resource names a node may have. Empty is 400.
  maxResources:
  # The built-in handlers that external ones replace.
  replaceHandlers: []
  # False leaves it to the kubelet to report changed counts, up to 10 s later.
  nodePatch: true
  # The time between probes of the API server, and how long they must fail to be an outage. Empty is 30s and 10s.
  probeInterval: ""
  outageGrace: ""
  # How many nodes an upgrade updates at once, or a percentage. Empty is 1.
  maxUnavailable:
  extraVolumes: []
  extraVolumeMounts: []
  # Empty tolerates every taint. A list replaces that default.
  tolerations: []
  # Added to kubernetes.io/os: linux.
  nodeSelectors: {}
  affinity: {}
  priorityClassName: ""
  # Empty for those of the plain manifests, which limit only memory.
  resources: &resources
    cpuRequest:
    memoryRequest:
    cpuLimit:
    memoryLimit:
  # Each key replaces the container's own. Under SELinux: {seLinuxOptions: {type: spc_t}}
  securityContext: {}
  podLabels: {}
  podAnnotations: {}
  # Variables, as a map.
  env: {}
  # Further flags, which override those above.
  extraArgs: []

# A small DaemonSet that takes an unplugged device from running containers, and gives it back when it returns.
replug:
  # False leaves it out. A pod whose old device number goes to another device is then evicted.
  enabled: true
  # It runs on the agent's nodes. These are as for the agent.
  resources: *resources
  securityContext: {}
  podLabels: {}
  podAnnotations: {}

controller:
  enabled: true
  # One leads, and the others stand by.
  replicas: 1
  allowOnControlPlane: true
  onlyOnControlPlane: false
  # Added to the controller's default tolerations.
  tolerations: []
  # The rest are as for the agent.
  nodeSelectors: {}
  affinity: {}
  priorityClassName: ""
  resources: *resources
  securityContext: {}
  podLabels: {}
  podAnnotations: {}
  env: {}
  extraArgs: []

# These need the Prometheus Operator's CRDs.
prometheus:
  # A PodMonitor for the agents, and one for the controller.
  enabled: false
  # Empty for Prometheus's own.
  interval: ""
  # For the PodMonitors, the rules and the dashboard, so that your Prometheus selects them: {release: kube-prometheus-stack}
  labels: {}
  rules:
    # A PrometheusRule with the alerts in alerts.yaml.
    enabled: false
  dashboard:
    # A ConfigMap with dashboard.json, and the label that Grafana's sidecar looks for.
    enabled: false

# Any number of Configurations, for any handler. They belong to the release, and are deleted with it.
configurations: []
#  - name: zigbee
#    # Empty for the release's.
#    namespace: home
#    labels: {}
#    annotations: {}
#    # A Configuration's spec. discoveryDetails may also be a map.
#    spec:
#      discoveryHandler:
#        name: udev
#        discoveryDetails:
#          usb: [{vendor: "10c4", product: "ea60"}]
#      containerPath: /dev/zigbee

# As in Akri's chart, each handler below can have one more.
udev:
  configuration: &configuration
    enabled: false
    name: akri-udev
    # Empty for the release's. Brokers run there too.
    namespace: ""
    labels: {}
    annotations: {}
    # The handler's settings, as a map.
    discoveryDetails: {}
    discoveryProperties: []
    capacity: 1
    # DevicePlugin or DRA, which needs Kubernetes 1.34, a runtime with CDI, and the controller. Empty is DevicePlugin.
    allocation: ""
    brokerProperties: {}
    # Any other fields of the spec: {containerPath: /dev/zigbee, minDevices: 1}
    extraSpec: {}
    # For a broker whose image names none.
    pullPolicy: ""
    # A pod for each device, if image.repository is set.
    brokerPod: &broker
      image:
        repository: ""
        tag: latest
        pullPolicy: ""
      command: []
      # Variables, as a map.
      env: {}
      # Lists of names.
      envFrom:
        secretRef: []
        configMapRef: []
      volumes: []
      volumeMounts: []
      # Empty for none. The device is always requested.
      resources: *resources
      # A broker runs as user 65534, within the Pod Security level restricted. Each key replaces one of
      # those settings, and privileged: true drops them all.
      securityContext: {}
      # Without CDI, the device's group goes in its supplementalGroups; see docs/cdi.md.
      podSecurityContext: {}
    # A Job for each device, if image.repository is set here and not above.
    brokerJob:
      <<: *broker
      restartPolicy: OnFailure
      backoffLimit: 2
      parallelism: 1
      completions: 1
    # Services in front of broker pods: one for each device, and one for all.
    createInstanceServices: true
    instanceService: &service
      type: ClusterIP
      portName: grpc
      port: 80
      targetPort: 8083
      protocol: TCP
    createConfigurationService: true
    configurationService: *service

onvif:
  configuration:
    <<: *configuration
    name: akri-onvif

opcua:
  configuration:
    <<: *configuration
    name: akri-opcua
    discoveryDetails:
      discoveryUrls: ["opc.tcp://localhost:4840/"]
    # Mounts the Secret opcua-broker-credentials in the broker, at /etc/opcua-certs/client-pki.
    mountCertificates: false

debugEcho:
  configuration:
    <<: *configuration
    name: akri-debug-echo
    discoveryDetails:
      descriptions: [foo0, foo1]
    capacity: 2
    # Whether nodes share the fake devices. It is the agent's setting, so it applies to your own Configurations
    # too. It takes effect if enabled is true, or Akri's agent.allowDebugEcho or debugEcho.discovery.enabled.
    shared: true
    # Here and for custom, name is the port's name unless portName is set.
    instanceService: &echoService
      <<: *service
      name: akri-debug-echo-foo-instance-service
      portName: ""
      port: 6052
      targetPort: 6052
    configurationService:
      <<: *echoService
      name: akri-debug-echo-foo-configuration-service

custom:
  configuration:
    <<: *configuration
    name: akri-custom
    # Required: an external handler's name, or path or mdns.
    discoveryHandlerName: ""
    # A string, which the handler gets untouched.
    discoveryDetails: ""
    instanceService:
      <<: *echoService
      name: akri-custom-instance-service
    configurationService:
      <<: *echoService
      name: akri-custom-configuration-service
  # A DaemonSet, <name>-daemonset, for an external handler.
  discovery:
    enabled: false
    name: akri-custom-discovery
    image:
      # Required.
      repository: ""
      tag: latest
      pullPolicy: ""
    # Gives the handler POD_IP, so that it registers a TCP address instead of a socket.
    useNetworkConnection: false
    # The port that it then listens on.
    port: 10000
    hostNetwork: false
    tolerations: []
    nodeSelectors: {}
    resources: *resources
    # It runs as root, who owns the agent's directory. Each key replaces the container's own.
    securityContext: {}
    env: {}
