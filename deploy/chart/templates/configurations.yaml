{{- /* Each has where in the values it is, those values, the key that has a spec's own fields, and the spec. */ -}}
{{- $all := list -}}

{{- range $handler := list "udev" "onvif" "opcua" "debugEcho" "custom" -}}
{{- $values := (get $.Values $handler | default dict).configuration | default dict -}}
{{- if not $values.enabled }}{{ continue }}{{ end -}}
{{- $where := printf "%s.configuration" $handler -}}

{{- $discovery := dict "name" $handler -}}
{{- if eq $handler "custom" -}}
  {{- $_ := set $discovery "name" (required "set custom.configuration.discoveryHandlerName" $values.discoveryHandlerName) -}}
{{- end -}}
{{- include "petiole.set" (list $discovery (dict
  "discoveryDetails" (include "petiole.details" (list $handler $values)) "discoveryProperties" $values.discoveryProperties)) -}}
{{- $spec := dict "discoveryHandler" $discovery -}}
{{- include "petiole.set" (list $spec (pick $values "capacity" "allocation")) -}}
{{- include "petiole.addText" (list $spec "brokerProperties" $values.brokerProperties) -}}

{{- $services := false -}}
{{- if (($values.brokerPod).image).repository -}}
  {{- $_ := set $spec "brokerSpec" (dict "brokerPodSpec" (include "petiole.broker" (list $ $values $values.brokerPod (print $where ".brokerPod")) | fromJson)) -}}
  {{- $services = true -}}
{{- else if (($values.brokerJob).image).repository -}}
  {{- $pod := include "petiole.broker" (list $ $values $values.brokerJob (print $where ".brokerJob")) | fromJson -}}
  {{- $_ := set $pod "restartPolicy" ($values.brokerJob.restartPolicy | default "OnFailure") -}}
  {{- $job := dict "template" (dict "spec" $pod) -}}
  {{- include "petiole.set" (list $job (pick $values.brokerJob "backoffLimit" "parallelism" "completions")) -}}
  {{- $_ := set $spec "brokerSpec" (dict "brokerJobSpec" $job) -}}
  {{- /* As in Akri's chart. */ -}}
  {{- $services = eq $handler "debugEcho" -}}
{{- end -}}
{{- range $key, $wanted := dict "instanceService" $values.createInstanceServices "configurationService" $values.createConfigurationService -}}
  {{- if and $services (include "petiole.on" $wanted) -}}
    {{- $service := get $values $key | default dict -}}
    {{- $port := dict "port" (required (printf "set %s.%s.port" $where $key) $service.port) -}}
    {{- include "petiole.set" (list $port (dict "name" ($service.portName | default $service.name) "protocol" $service.protocol "targetPort" $service.targetPort)) -}}
    {{- $_ := set $spec (print $key "Spec") (dict "type" ($service.type | default "ClusterIP") "ports" (list $port)) -}}
  {{- end -}}
{{- end -}}

{{- $spec = mergeOverwrite $spec (deepCopy ($values.extraSpec | default dict)) -}}
{{- $all = append $all (dict "where" $where "values" $values "key" "extraSpec" "spec" $spec) -}}
{{- end -}}

{{- range $i, $values := .Values.configurations -}}
{{- $where := printf "configurations[%d]" $i -}}
{{- $spec := omit (deepCopy $values.spec) "brokerProperties" -}}
{{- include "petiole.addText" (list $spec "brokerProperties" $values.spec.brokerProperties) -}}
{{- $details := $spec.discoveryHandler.discoveryDetails -}}
{{- if kindIs "map" $details -}}
  {{- $_ := set $spec.discoveryHandler "discoveryDetails" (include "petiole.yaml" (list $details (print $where ".spec.discoveryHandler.discoveryDetails"))) -}}
{{- end -}}
{{- $all = append $all (dict "where" $where "values" $values "key" "spec" "spec" $spec) -}}
{{- end -}}

{{- $crd := .Files.Get "crds/akri.sh_configurations.yaml" | fromYaml -}}
{{- $fields := (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec.properties -}}
{{- $rendered := dict -}}
{{- range $one := $all -}}
{{- $where := .where -}}
{{- $metadata := dict "name" (required (printf "set %s.name" $where) .values.name) "namespace" (.values.namespace | default $.Release.Namespace) -}}
{{- $key := printf "%s/%s" $metadata.namespace $metadata.name -}}
{{- with get $rendered $key }}{{ fail (printf "%s and %s are both named %s" . $where $key) }}{{ end -}}
{{- $_ := set $rendered $key $where -}}
{{- if and $.Values.namespaces (not (has $metadata.namespace $.Values.namespaces)) -}}
  {{- fail (printf "%s would lie in the namespace %s, which is not served: add that to namespaces, or set %s.namespace" $where $metadata.namespace $where) -}}
{{- end -}}
{{- include "petiole.addText" (list $metadata "labels" .values.labels) -}}
{{- include "petiole.addText" (list $metadata "annotations" .values.annotations) -}}
{{- range $field, $_ := .spec -}}
  {{- if not (hasKey $fields $field) }}{{ fail (printf "%s.%s: a Configuration's spec has no field %q" $where $one.key $field) }}{{ end -}}
{{- end -}}
{{- if and (eq (.spec.allocation | default "") "DRA") (not (include "petiole.on" ($.Values.controller).enabled)) -}}
  {{- fail (printf "%s has allocation: DRA, which needs controller.enabled" $where) -}}
{{- end -}}
{{- include "petiole.write" (list $ (dict "apiVersion" "akri.sh/v0" "kind" "Configuration" "metadata" $metadata "spec" .spec)) -}}
{{- end -}}
