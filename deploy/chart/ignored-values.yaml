# Akri's values that the schema accepts and the chart does not use. The notes that Helm prints name each one that is set.
- why: Petiole has one image; set image.repository and image.tag
  values: [agent.image, controller.image, useDevelopmentContainers, useLatestContainers]
- why: these handlers are built into the agent, and always on; see agent.nodeSelectors and agent.host.udev
  values: [agent.full, udev.discovery, onvif.discovery, opcua.discovery]
- why: debugEcho is built in, and always on; turning it on only makes debugEcho.configuration.shared count
  values: [agent.allowDebugEcho, debugEcho.discovery]
- why: there is no webhook; faults show in a Configuration's status, and in kubectl petiole validate
  values: [webhookConfiguration]
- why: uninstalling never deletes your Configurations
  values: [cleanupHook]
- why: there is one Petiole in a cluster, and its admission policies know its objects and service accounts by name
  values: [nameOverride, fullnameOverride, serviceAccount]
- why: the API is always akri.sh/v0
  values: [crds]
- why: metrics are always at /metrics, on the port named metrics; see agent.port
  values: [prometheus.endpoint, prometheus.port, prometheus.portName]
- why: the agent does not talk to the container runtime
  values: [agent.host.containerRuntimeSocket, agent.host.crictl, agent.host.dockerShimSock]
- why: the pods always run on Linux nodes
  values: [agent.linuxOnly, controller.linuxOnly]
- why: a Service is named after its Instance or Configuration, and portName names its port
  values:
    - onvif.configuration.instanceService.name
    - onvif.configuration.configurationService.name
    - opcua.configuration.instanceService.name
    - opcua.configuration.configurationService.name
