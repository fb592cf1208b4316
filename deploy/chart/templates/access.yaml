{{- /* Service accounts, roles and admission policies: all of manifests/ but the workloads. */ -}}
{{- $skip := list "manifests/daemonset.yaml" "manifests/controller.yaml" "manifests/replug.yaml" -}}
{{- if not (include "petiole.on" (.Values.controller).enabled) }}{{ $skip = append $skip "manifests/controller-rbac.yaml" }}{{ end -}}
{{- $switches := dict
  "rbac.authorization.k8s.io/v1" (.Values.rbac).enabled
  "admissionregistration.k8s.io/v1" (.Values.admissionPolicies).enabled -}}

{{- range $path, $_ := .Files.Glob "manifests/*.yaml" -}}
  {{- if has $path $skip }}{{ continue }}{{ end -}}
  {{- range include "petiole.read" (list $ $path) | fromJsonArray -}}
    {{- /* Helm refuses what an earlier installation has left, unless that was this very release. */ -}}
    {{- if hasKey (.metadata.labels | default dict) "akri.sh/keep" -}}
      {{- $left := lookup .apiVersion .kind (.metadata.namespace | default "") .metadata.name -}}
      {{- if and $left (ne (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $left) $.Release.Name) }}{{ continue }}{{ end -}}
    {{- end -}}
    {{- range (.spec).variables -}}
      {{- if eq .name "allowedDomains" -}}
        {{- $quoted := list -}}
        {{- range $.Values.allowedDomains }}{{ $quoted = append $quoted (squote .) }}{{ end -}}
        {{- $_ := set . "expression" (printf "[%s]" (join ", " $quoted)) -}}
      {{- end -}}
    {{- end -}}
    {{- if include "petiole.on" (get $switches .apiVersion) }}{{ include "petiole.write" (list $ .) }}{{ end -}}
  {{- end -}}
{{- end -}}
