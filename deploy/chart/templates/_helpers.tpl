{{- /*
The chart has no copy of the plain manifests. It reads them through the symlinks in manifests/, and changes
only what a value asks for. Helpers that take an object change it in place, and print nothing.
Helm removes a value that is set to null, so any of them may be missing.
*/ -}}

{{- /* (list $ FILE): the objects of a plain manifest, moved to the release's namespace, as a JSON array. */ -}}
{{- define "petiole.read" -}}
{{- $root := index . 0 -}}
{{- $path := index . 1 -}}
{{- $objects := list -}}
{{- range regexSplit "(?m)^---\\s*$" ($root.Files.Get $path) -1 -}}
  {{- $object := fromYaml . -}}
  {{- if $object.Error }}{{ fail (printf "%s: %s" $path $object.Error) }}{{ end -}}
  {{- if $object.kind }}{{ $objects = append $objects $object }}{{ end -}}
{{- end -}}
{{- if not $objects }}{{ fail (printf "%s holds no object: check out the project with symbolic links, or use the packaged chart" $path) }}{{ end -}}
{{- toJson $objects | replace "petiole-system" $root.Release.Namespace -}}
{{- end -}}

{{- /* (list VALUE WHAT): a map as YAML. toYaml alone gives nothing, or other text, for some control characters. */ -}}
{{- define "petiole.yaml" -}}
{{- $text := printf "%s\n" (toYaml (index . 0)) -}}
{{- if ne (toJson (fromYaml $text)) (toJson (index . 0)) -}}
  {{- fail (printf "%s has a control character that Helm cannot write; remove it from the values" (index . 1)) -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{- /* (list $ OBJECT): the object as a YAML document, with the release's labels. */ -}}
{{- define "petiole.write" -}}
{{- $root := index . 0 -}}
{{- $object := index . 1 -}}
{{- $labels := dict
  "app.kubernetes.io/part-of" "petiole"
  "app.kubernetes.io/managed-by" $root.Release.Service
  "helm.sh/chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" | trunc 63 | trimAll "-_.") -}}
{{- /* That label selects what an uninstall deletes. */ -}}
{{- if hasKey ($object.metadata.labels | default dict) "akri.sh/keep" }}{{ $_ := unset $labels "app.kubernetes.io/part-of" }}{{ end -}}
{{- include "petiole.addText" (list $object.metadata "labels" $labels) }}
---
{{ include "petiole.yaml" (list $object (printf "%s %s" $object.kind $object.metadata.name)) }}
{{- end -}}

{{- /* A scalar as text. toString would print a long number with an exponent. */ -}}
{{- define "petiole.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}

{{- /* Prints something unless the value is false: for switches that are on by default. */ -}}
{{- define "petiole.on" }}{{ if ne (toString .) "false" }}on{{ end }}{{ end -}}

{{- /* (list OBJECT FIELDS): sets those of the fields that are not empty. Zero and false are values. */ -}}
{{- define "petiole.set" -}}
{{- $object := index . 0 -}}
{{- range $key, $value := index . 1 -}}
  {{- if or $value (has (toJson $value) (list "0" "false")) }}{{ $_ := set $object $key $value }}{{ end -}}
{{- end -}}
{{- end -}}

{{- /* (list OBJECT KEY MAP): adds to a map of strings. */ -}}
{{- define "petiole.addText" -}}
{{- $map := get (index . 0) (index . 1) | default dict -}}
{{- range $key, $value := index . 2 -}}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $map $key (include "petiole.text" $value) }}{{ end -}}
{{- end -}}
{{- include "petiole.set" (list (index . 0) (dict (index . 1) $map)) -}}
{{- end -}}

{{- /* (list OBJECT KEY LIST): adds to a list. */ -}}
{{- define "petiole.append" -}}
{{- if index . 2 -}}
  {{- $_ := set (index . 0) (index . 1) (concat (get (index . 0) (index . 1) | default list) (index . 2)) -}}
{{- end -}}
{{- end -}}

{{- /* (list CONTAINER FLAGS): sets the flags whose values are not null or "", each in the place that it had. */ -}}
{{- define "petiole.flags" -}}
{{- $container := index . 0 -}}
{{- range $name, $value := index . 1 -}}
  {{- $text := include "petiole.text" $value -}}
  {{- if kindIs "slice" $value }}{{ $text = join "," $value }}{{ end -}}
  {{- $flag := printf "--%s=%s" $name $text -}}
  {{- $args := list -}}
  {{- range $container.args -}}
    {{- /* An empty list does clear a flag that the manifest sets. */ -}}
    {{- $replace := and (hasPrefix (printf "--%s=" $name) .) (or $text (kindIs "slice" $value)) -}}
    {{- $args = append $args (ternary $flag . (not (not $replace))) -}}
  {{- end -}}
  {{- if and $text (not (has $flag $args)) }}{{ $args = append $args $flag }}{{ end -}}
  {{- $_ := set $container "args" $args -}}
{{- end -}}
{{- end -}}

{{- /* (list IMAGE DEFAULT-TAG WHERE): an image's name. */ -}}
{{- define "petiole.image" -}}
{{- $image := index . 0 | default dict -}}
{{- $where := index . 2 -}}
{{- $repository := required (printf "set %s.repository" $where) $image.repository -}}
{{- $tag := include "petiole.text" $image.tag | default (index . 1) | replace "+" "_" -}}
{{- /* A long number is a date or a build number, and is safe to use unquoted. */ -}}
{{- if and (kindIs "float64" $image.tag) (lt (len $tag) 4) -}}
  {{- fail (printf "write %s.tag in quotes, since YAML reads %s and %s.0 as the same number" $where $tag $tag) -}}
{{- end -}}
{{- if not (contains ":" (base $repository)) -}}
  {{- printf "%s:%s" $repository $tag -}}
{{- else if eq $tag (index . 1 | replace "+" "_") -}}
  {{- $repository -}}
{{- else -}}
  {{- fail (printf "%s.repository has a tag or a digest, and %s.tag is set too" $where $where) -}}
{{- end -}}
{{- end -}}

{{- /* (list CONTAINER VALUES): applies env, resources and securityContext. */ -}}
{{- define "petiole.container" -}}
{{- $container := index . 0 -}}
{{- $values := index . 1 -}}
{{- range $name, $value := $values.env -}}
  {{- /* A server-side apply refuses a name that comes twice. */ -}}
  {{- range $container.env }}{{ if eq .name $name }}{{ $_ := set $container "env" (without $container.env .) }}{{ end }}{{ end -}}
  {{- include "petiole.append" (list $container "env" (list (dict "name" $name "value" (include "petiole.text" $value)))) -}}
{{- end -}}

{{- $resources := $container.resources | default dict -}}
{{- range $side, $suffix := dict "requests" "Request" "limits" "Limit" -}}
  {{- range $name := list "cpu" "memory" -}}
    {{- with include "petiole.text" (get ($values.resources | default dict) (print $name $suffix)) -}}
      {{- include "petiole.addText" (list $resources $side (dict $name .)) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- include "petiole.set" (list $container (dict "resources" $resources)) -}}

{{- $wanted := $values.securityContext | default dict -}}
{{- $security := $container.securityContext -}}
{{- /* The API server or the kubelet would refuse these combinations. */ -}}
{{- if $wanted.privileged }}{{ $security = dict }}{{ end -}}
{{- if eq (toJson $wanted.runAsUser) "0" }}{{ $_ := set $security "runAsNonRoot" false }}{{ end -}}
{{- include "petiole.set" (list $security $wanted) -}}
{{- $_ := set $container "securityContext" $security -}}
{{- end -}}

{{- /* (list $ WORKLOAD VALUES): what the workloads have in common. */ -}}
{{- define "petiole.workload" -}}
{{- $all := (index . 0).Values -}}
{{- $template := (index . 1).spec.template -}}
{{- $values := index . 2 -}}
{{- $container := first $template.spec.containers -}}

{{- $image := $all.image | default dict -}}
{{- $name := include "petiole.image" (list $image (index . 0).Chart.AppVersion "image") -}}
{{- with $image.digest }}{{ $name = printf "%s@%s" $name . }}{{ end -}}
{{- include "petiole.set" (list $container (dict "image" $name "imagePullPolicy" $image.pullPolicy)) -}}

{{- include "petiole.flags" (list $container (dict "namespaces" $all.namespaces "log-level" ($all.log).level "log-format" ($all.log).format)) -}}
{{- include "petiole.append" (list $container "args" $values.extraArgs) -}}
{{- include "petiole.container" (list $container $values) -}}

{{- include "petiole.set" (list $template.spec (dict
  "imagePullSecrets" $all.imagePullSecrets "affinity" $values.affinity "priorityClassName" $values.priorityClassName)) -}}
{{- include "petiole.addText" (list $template.spec "nodeSelector" $values.nodeSelectors) -}}
{{- include "petiole.addText" (list $template.metadata "annotations" $values.podAnnotations) -}}
{{- range $key, $_ := $values.podLabels -}}
  {{- if hasKey $template.metadata.labels $key }}{{ fail (printf "podLabels: %s is Petiole's own label, and cannot be changed" $key) }}{{ end -}}
{{- end -}}
{{- include "petiole.addText" (list $template.metadata "labels" $values.podLabels) -}}
{{- end -}}
