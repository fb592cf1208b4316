{{- $agent := .Values.agent | default dict -}}
{{- if include "petiole.on" $agent.enabled -}}
{{- $set := include "petiole.read" (list . "manifests/daemonset.yaml") | fromJsonArray | first -}}
{{- $pod := $set.spec.template.spec -}}
{{- $container := first $pod.containers -}}

{{- include "petiole.flags" (list $container (dict
  "allowed-domains" (.Values.allowedDomains | default list)
  "reference-namespaces" $agent.referenceNamespaces
  "replace-handlers" $agent.replaceHandlers
  "namespaced-names" ($agent.namespacedNames | default "")
  "no-node-patch" (not (include "petiole.on" $agent.nodePatch) | default "")
  "max-resources" ($agent.maxResources | int | default "")
  "probe-interval" $agent.probeInterval
  "outage-grace" $agent.outageGrace)) -}}
{{- with $agent.port -}}
  {{- include "petiole.flags" (list $container (dict "listen" (printf ":%d" (int .)))) -}}
  {{- $_ := set (first $container.ports) "containerPort" . -}}
{{- end -}}

{{- /* Any of these switches turns debugEcho on in Akri, where its devices are then shared. */ -}}
{{- $echo := .Values.debugEcho | default dict -}}
{{- if or ($echo.configuration).enabled ($echo.discovery).enabled $agent.allowDebugEcho -}}
  {{- $shared := include "petiole.on" ($echo.configuration).shared | empty | not | toString -}}
  {{- include "petiole.append" (list $container "env" (list (dict "name" "DEBUG_ECHO_INSTANCES_SHARED" "value" $shared))) -}}
{{- end -}}

{{- if not (include "petiole.on" $agent.hostNetwork) -}}
  {{- $_ := unset $pod "hostNetwork" -}}
  {{- /* The kubelet's loopback is no longer the agent's, so it probes the pod's address. */ -}}
  {{- range list $container.livenessProbe $container.readinessProbe }}{{ $_ := unset .httpGet "host" }}{{ end -}}
{{- end -}}

{{- /* The kubelet's device-plugins directory is fixed in its code, and the other two lie below its root. */ -}}
{{- $podResources := dict
  "k0s" "/var/lib/k0s/kubelet/pod-resources"
  "microk8s" "/var/snap/microk8s/common/var/lib/kubelet/pod-resources" -}}
{{- $host := $agent.host | default dict -}}
{{- $podResources = $host.kubeletPodResources | default (get $podResources (.Values.kubernetesDistro | default "")) -}}
{{- $paths := dict
  "device-plugins" $host.kubeletDevicePlugins
  "pod-resources" $podResources
  "plugins-registry" ($host.kubeletPluginsRegistry | default (and $podResources (printf "%s/plugins_registry" (dir (clean $podResources)))))
  "handlers" $host.discoveryHandlers
  "udev" $host.udev
  "cdi" $host.cdi
  "state" $host.state -}}
{{- range $volume := $pod.volumes -}}
  {{- with get $paths $volume.name }}{{ $_ := set $volume.hostPath "path" . }}{{ end -}}
{{- end -}}
{{- include "petiole.append" (list $pod "volumes" $agent.extraVolumes) -}}
{{- include "petiole.append" (list $container "volumeMounts" $agent.extraVolumeMounts) -}}

{{- include "petiole.set" (list $pod (dict "tolerations" $agent.tolerations "dnsPolicy" $agent.dnsPolicy)) -}}
{{- include "petiole.set" (list $set.spec.updateStrategy.rollingUpdate (dict "maxUnavailable" $agent.maxUnavailable)) -}}
{{- include "petiole.workload" (list . $set $agent) -}}
{{- include "petiole.write" (list . $set) -}}
{{- end -}}
