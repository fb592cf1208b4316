{{- $agent := .Values.agent | default dict -}}
{{- $replug := .Values.replug | default dict -}}
{{- if and (include "petiole.on" $agent.enabled) (include "petiole.on" $replug.enabled) -}}
{{- range include "petiole.read" (list . "manifests/replug.yaml") | fromJsonArray -}}
  {{- if eq .kind "DaemonSet" -}}
    {{- /* It runs wherever the agent does, and knows nothing of namespaces. */ -}}
    {{- $values := merge (pick $agent "nodeSelectors" "affinity" "priorityClassName") $replug -}}
    {{- include "petiole.set" (list .spec.template.spec (dict "tolerations" $agent.tolerations)) -}}
    {{- include "petiole.set" (list .spec.updateStrategy.rollingUpdate (dict "maxUnavailable" $agent.maxUnavailable)) -}}
    {{- include "petiole.workload" (list (dict "Chart" $.Chart "Values" (omit $.Values "namespaces")) . $values) -}}
  {{- end -}}
  {{- include "petiole.write" (list $ .) -}}
{{- end -}}
{{- end -}}
