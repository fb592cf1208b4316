package validate

import (
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/petiole/petiole/internal/kubectl/manifest"
)

// workload is as much of one as concerns its devices.
type workload struct {
	file, kind, name, namespace string
	requests, templates         []request
	// surge is set if an update starts a new pod before it ends an old one.
	surge *surge
}

// request is a container's extended resource, or a pod's ResourceClaimTemplate.
type request struct {
	name   string
	amount int64
	line   int
	// unlimited is a request without the same limit, which the API server refuses.
	unlimited bool
}

type surge struct {
	line     int
	replicas int64
	advice   string
}

func readWorkload(d *manifest.Document) workload {
	w := workload{file: d.File, kind: d.Kind(), name: manifest.Text(d.Root, "metadata", "name"), namespace: manifest.Text(d.Root, "metadata", "namespace")}
	pod := d.PodSpec()
	for _, container := range append(manifest.Items(pod, "initContainers"), manifest.Items(pod, "containers")...) {
		w.requests = append(w.requests, requestsOf(manifest.Get(container, "resources"))...)
	}
	for _, claim := range manifest.Items(pod, "resourceClaims") {
		if name := manifest.Text(claim, "resourceClaimTemplateName"); name != "" {
			w.templates = append(w.templates, request{name: name, amount: 1, line: manifest.Get(claim, "resourceClaimTemplateName").Line})
		}
	}
	if pod != nil {
		w.surge = surgeOf(w.kind, manifest.Get(d.Root, "spec"))
	}
	return w
}

func requestsOf(resources *yaml.Node) (requests []request) {
	limits := map[string]int64{}
	for _, pair := range manifest.Pairs(manifest.Get(resources, "limits")) {
		if name := pair.Key.Value; isExtended(name) {
			limits[name] = amountOf(pair.Value)
			requests = append(requests, request{name: name, amount: limits[name], line: pair.Key.Line})
		}
	}
	for _, pair := range manifest.Pairs(manifest.Get(resources, "requests")) {
		if name := pair.Key.Value; isExtended(name) && amountOf(pair.Value) != limits[name] {
			requests = append(requests, request{name: name, line: pair.Key.Line, unlimited: true})
		}
	}
	return requests
}

func isExtended(name string) bool {
	return name != "cpu" && name != "memory" && name != "ephemeral-storage" && !strings.HasPrefix(name, "hugepages-")
}

// amountOf is 0 for what is no quantity.
func amountOf(node *yaml.Node) int64 {
	const longest = 8 // A long exponent takes long to parse, and no device has that many slots.
	if len(node.Value) > longest {
		return 0
	}
	amount, _ := resource.ParseQuantity(node.Value)
	return amount.Value()
}

// surgeOf has Kubernetes' defaults, and its rounding of percentages.
func surgeOf(kind string, spec *yaml.Node) *surge {
	scaled := func(strategy *yaml.Node, key, fallback string, total int64, roundUp bool) int {
		value := intstr.Parse(fallback)
		if written := manifest.Text(strategy, "rollingUpdate", key); written != "" {
			value = intstr.Parse(written)
		}
		number, _ := intstr.GetScaledValueFromIntOrPercent(&value, int(total), roundUp) // The API server names a bad one.
		return number
	}
	switch kind {
	case "Deployment":
		s := &surge{replicas: 1, advice: "set strategy: {type: Recreate}"}
		if manifest.Text(spec, "replicas") != "" {
			s.replicas = amountOf(manifest.Get(spec, "replicas"))
		}
		strategy := manifest.Get(spec, "strategy")
		if strategy != nil {
			s.line = strategy.Line
		}
		if manifest.Text(strategy, "type") != "Recreate" &&
			scaled(strategy, "maxUnavailable", "25%", s.replicas, false) == 0 && scaled(strategy, "maxSurge", "25%", s.replicas, true) > 0 {
			return s
		}
	case "DaemonSet":
		strategy := manifest.Get(spec, "updateStrategy")
		if manifest.Text(strategy, "type") != "OnDelete" && scaled(strategy, "maxSurge", "0", 1, true) > 0 {
			return &surge{line: strategy.Line, replicas: 1, advice: "set maxSurge to 0 and maxUnavailable to 1"}
		}
	}
	return nil
}
