{{- $values := .Values.prometheus | default dict -}}
{{- $objects := list -}}
{{- $groups := list -}}

{{- range $part := list "agent" "controller" -}}
  {{- if not (include "petiole.on" (get $.Values $part | default dict).enabled) }}{{ continue }}{{ end -}}
  {{- $name := printf "petiole-%s" $part -}}
  {{- range ($.Files.Get "alerts.yaml" | fromYaml).groups -}}
    {{- if eq .name $name }}{{ $groups = append $groups . }}{{ end -}}
  {{- end -}}

  {{- $endpoint := dict "port" "metrics" -}}
  {{- include "petiole.set" (list $endpoint (dict "interval" $values.interval)) -}}
  {{- /* The controller's series have a node label of their own. */ -}}
  {{- if eq $part "agent" -}}
    {{- $_ := set $endpoint "relabelings" (list (dict "action" "replace" "sourceLabels" (list "__meta_kubernetes_pod_node_name") "targetLabel" "node")) -}}
  {{- end -}}
  {{- $spec := dict
    "jobLabel" "app.kubernetes.io/name"
    "selector" (dict "matchLabels" (dict "app.kubernetes.io/name" $name))
    "podMetricsEndpoints" (list $endpoint) -}}
  {{- if $values.enabled }}{{ $objects = append $objects (dict "kind" "PodMonitor" "metadata" (dict "name" $name) "spec" $spec) }}{{ end -}}
{{- end -}}
{{- if and ($values.rules).enabled $groups -}}
  {{- $objects = append $objects (dict "kind" "PrometheusRule" "metadata" (dict "name" "petiole") "spec" (dict "groups" $groups)) -}}
{{- end -}}

{{- range $objects -}}
  {{- $_ := set . "apiVersion" "monitoring.coreos.com/v1" -}}
  {{- $_ := set .metadata "namespace" $.Release.Namespace -}}
  {{- include "petiole.addText" (list .metadata "labels" $values.labels) -}}
  {{- include "petiole.write" (list $ .) -}}
{{- end -}}

{{- /* Grafana's sidecar loads the ConfigMaps that have this label. */ -}}
{{- if ($values.dashboard).enabled -}}
  {{- $metadata := dict "name" "petiole-dashboard" "namespace" .Release.Namespace "labels" (dict "grafana_dashboard" "1") -}}
  {{- include "petiole.addText" (list $metadata "labels" $values.labels) -}}
  {{- $data := dict "petiole.json" (.Files.Get "dashboard.json") -}}
  {{- include "petiole.write" (list $ (dict "apiVersion" "v1" "kind" "ConfigMap" "metadata" $metadata "data" $data)) -}}
{{- end -}}
