{{- $values := (.Values.custom).discovery | default dict -}}
{{- if $values.enabled -}}
{{- $name := required "set custom.discovery.name" $values.name -}}
{{- $directory := "/var/lib/akri" -}}

{{- $container := dict
  "name" $name
  "env" (list (dict "name" "DISCOVERY_HANDLERS_DIRECTORY" "value" $directory))
  "volumeMounts" (list (dict "name" "handlers" "mountPath" $directory))
  "securityContext" (dict "runAsUser" 0 "allowPrivilegeEscalation" false) -}}
{{- include "petiole.otherImage" (list $container $values.image "custom.discovery") -}}
{{- if $values.useNetworkConnection -}}
  {{- include "petiole.append" (list $container "env" (list (dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP"))))) -}}
  {{- $_ := set $container "ports" (list (dict "name" "discovery" "containerPort" ($values.port | default 10000))) -}}
{{- end -}}
{{- include "petiole.container" (list $container $values) -}}

{{- $hostPath := dict "path" (((.Values.agent).host).discoveryHandlers | default $directory) "type" "DirectoryOrCreate" -}}
{{- $pod := dict
  "containers" (list $container)
  "nodeSelector" (dict "kubernetes.io/os" "linux")
  "volumes" (list (dict "name" "handlers" "hostPath" $hostPath)) -}}
{{- include "petiole.addText" (list $pod "nodeSelector" $values.nodeSelectors) -}}
{{- include "petiole.set" (list $pod (dict
  "imagePullSecrets" .Values.imagePullSecrets "tolerations" $values.tolerations "hostNetwork" ($values.hostNetwork | default ""))) -}}

{{- $labels := dict "app.kubernetes.io/name" $name -}}
{{- include "petiole.write" (list . (dict
  "apiVersion" "apps/v1" "kind" "DaemonSet"
  "metadata" (dict "name" (printf "%s-daemonset" $name) "namespace" .Release.Namespace "labels" (deepCopy $labels))
  "spec" (dict "selector" (dict "matchLabels" $labels) "template" (dict "metadata" (dict "labels" $labels) "spec" $pod)))) -}}
{{- end -}}
