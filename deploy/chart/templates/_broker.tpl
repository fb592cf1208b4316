{{- /* (list CONTAINER IMAGE WHERE): names the image of a broker or an external handler. */ -}}
{{- define "petiole.otherImage" -}}
{{- $image := index . 1 | default dict -}}
{{- $name := include "petiole.image" (list $image "latest" (printf "%s.image" (index . 2))) -}}
{{- include "petiole.set" (list (index . 0) (dict "image" $name "imagePullPolicy" $image.pullPolicy)) -}}
{{- end -}}

{{- /* (list $ CONFIGURATION BROKER WHERE): a broker's pod spec, as JSON. */ -}}
{{- define "petiole.broker" -}}
{{- $configuration := index . 1 -}}
{{- $broker := index . 2 -}}
{{- $podSecurity := $broker.podSecurityContext | default dict -}}

{{- /* Meets the Pod Security level restricted. Most images name no user, and the kubelet would refuse them without one. */ -}}
{{- $security := dict
  "runAsNonRoot" (ne (toJson $podSecurity.runAsUser) "0") "runAsUser" 65534 "runAsGroup" 65534
  "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL")) "seccompProfile" (dict "type" "RuntimeDefault") -}}
{{- /* The container's settings would override the pod's. */ -}}
{{- range $key, $_ := $podSecurity }}{{ $_ := unset $security $key }}{{ end -}}

{{- $container := dict
  "name" (printf "%s-broker" ($configuration.name | replace "." "-" | trunc 56))
  "securityContext" $security
  "resources" (dict "requests" (dict "{{PLACEHOLDER}}" "1") "limits" (dict "{{PLACEHOLDER}}" "1")) -}}
{{- include "petiole.set" (list $container (dict "imagePullPolicy" $configuration.pullPolicy)) -}}
{{- include "petiole.otherImage" (list $container $broker.image (index . 3)) -}}
{{- include "petiole.container" (list $container $broker) -}}
{{- range $broker.command }}{{ include "petiole.append" (list $container "command" (list (include "petiole.text" .))) }}{{ end -}}
{{- range $kind, $names := $broker.envFrom -}}
  {{- range $names }}{{ include "petiole.append" (list $container "envFrom" (list (dict $kind (dict "name" .)))) }}{{ end -}}
{{- end -}}
{{- include "petiole.append" (list $container "volumeMounts" $broker.volumeMounts) -}}

{{- $pod := dict "containers" (list $container) -}}
{{- include "petiole.set" (list $pod (dict
  "imagePullSecrets" (index . 0).Values.imagePullSecrets "securityContext" $podSecurity "volumes" $broker.volumes)) -}}

{{- if $configuration.mountCertificates -}}
  {{- /* Where Akri's sample broker looks for them. */ -}}
  {{- $items := list
    (dict "key" "client_certificate" "path" "own/certs/AkriBroker.der")
    (dict "key" "client_key" "path" "own/private/AkriBroker.pfx")
    (dict "key" "ca_certificate" "path" "trusted/certs/SomeCA.der")
    (dict "key" "ca_crl" "path" "trusted/crl/SomeCA.crl") -}}
  {{- $secret := dict "secretName" "opcua-broker-credentials" "items" $items -}}
  {{- include "petiole.append" (list $pod "volumes" (list (dict "name" "credentials" "secret" $secret))) -}}
  {{- include "petiole.append" (list $container "volumeMounts" (list (dict "name" "credentials" "mountPath" "/etc/opcua-certs/client-pki"))) -}}
{{- end -}}
{{- toJson $pod -}}
{{- end -}}

{{- /* (list HANDLER CONFIGURATION): the text of discoveryDetails. */ -}}
{{- define "petiole.details" -}}
{{- $handler := index . 0 -}}
{{- $given := (index . 1).discoveryDetails -}}
{{- if eq $handler "custom" -}}
  {{- $given | default "" -}}
{{- else -}}
  {{- $details := dict -}}
  {{- range $key, $value := $given -}}
    {{- if not (kindIs "invalid" $value) }}{{ $_ := set $details $key $value }}{{ end -}}
  {{- end -}}
  {{- if and (eq $handler "udev") (not $details.udevRules) (not $details.usb) -}}
    {{- fail "set udev.configuration.discoveryDetails.udevRules, or .usb" -}}
  {{- end -}}
  {{- if eq $handler "opcua" -}}
    {{- $_ := set $details "opcuaDiscoveryMethod" (dict "standard" (pick $details "discoveryUrls")) -}}
    {{- $_ := unset $details "discoveryUrls" -}}
  {{- end -}}
  {{- if $details }}{{ include "petiole.yaml" (list $details (printf "%s.configuration.discoveryDetails" $handler)) }}{{ end -}}
{{- end -}}
{{- end -}}
