// Package doctor examines a snapshot of Petiole's installation. It does no I/O.
package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/petiole/petiole/internal/base/text"
	"github.com/petiole/petiole/internal/kubectl/diagnose"
	"github.com/petiole/petiole/pkg/api"
)

// What an Install has beyond a Cluster.
const (
	ServerVersion diagnose.Source = "the API server's version"
	CRDs          diagnose.Source = "CRDs"
	DaemonSets    diagnose.Source = "DaemonSets"
	ReplugPods    diagnose.Source = ReplugName + "'s pods"
	AkriPods      diagnose.Source = "Akri's pods"
	Policies      diagnose.Source = "admission policies"
	Bindings      diagnose.Source = "admission policy bindings"
	Webhooks      diagnose.Source = "webhooks"
	Access        diagnose.Source = "SubjectAccessReviews"
)

// Install is what could be read. Its Deployments and DaemonSets are Petiole's own.
type Install struct {
	*diagnose.Cluster
	// Plugin and Kubernetes are versions.
	Plugin, Kubernetes string
	CRDs               []*CRD
	DaemonSets         []appsv1.DaemonSet
	ReplugPods         []corev1.Pod
	AkriPods           []corev1.Pod
	Policies           []admissionv1.ValidatingAdmissionPolicy
	Bindings           []admissionv1.ValidatingAdmissionPolicyBinding
	Webhooks           []admissionv1.ValidatingWebhookConfiguration
	// Denied are those of Rights that the API server refuses.
	Denied []Right
}

// State is the outcome of a check.
type State string

// Only Failed keeps devices from pods for certain. Unknown could not be checked.
const (
	OK      State = "OK"
	Warning State = "Warning"
	Failed  State = "Failed"
	Unknown State = "Unknown"
)

// Result is one outcome. A check has one for each fault, and at most one that is OK. Its JSON form is a public promise.
type Result struct {
	Check   string `json:"check"`
	State   State  `json:"state"`
	Message string `json:"message"`
	Next    string `json:"next,omitempty"`

	// nodes, if set, all have this kind of fault. Examine puts their names before the Message.
	nodes []string
	kind  string
}

// results are those of one check.
type results []Result

func (f *results) add(state State, next, format string, args ...any) {
	*f = append(*f, Result{State: state, Next: next, Message: fmt.Sprintf(format, args...)})
}

// addNode gathers the nodes that have one kind of fault, so that a thousand nodes make one result.
func (f *results) addNode(node, kind string, state State, message, next string) {
	if at := slices.IndexFunc(*f, func(r Result) bool { return r.nodes != nil && r.kind == kind }); at >= 0 {
		(*f)[at].nodes = append((*f)[at].nodes, node)
	} else {
		*f = append(*f, Result{State: state, Message: message, Next: next, nodes: []string{node}, kind: kind})
	}
}

// orOK returns the results, or else one OK result with this message.
func (f results) orOK(format string, args ...any) results {
	if len(f) == 0 {
		f.add(OK, "", format, args...)
	}
	return f
}

// Examine runs every check.
func (in *Install) Examine() (all []Result) {
	for _, check := range []struct {
		name  string
		run   func() results
		needs []diagnose.Source
	}{
		{"crds", in.definitions, []diagnose.Source{CRDs}},
		{"agents", in.agents, []diagnose.Source{DaemonSets, diagnose.SystemPods, diagnose.Nodes}},
		{"kubelet-paths", in.kubeletPaths, []diagnose.Source{diagnose.SystemPods, diagnose.AgentStatuses, diagnose.Events}},
		{"cdi", in.runtimes, []diagnose.Source{diagnose.AgentStatuses}},
		{"dra", in.dra, nil},
		{"replug", in.replug, []diagnose.Source{ReplugPods, diagnose.SystemPods}},
		{"controller", in.controller, []diagnose.Source{diagnose.Deployments, diagnose.SystemPods}},
		{"rbac", in.rbac, []diagnose.Source{DaemonSets, diagnose.Deployments, Access}},
		{"policies", in.policies, []diagnose.Source{DaemonSets, Policies, Bindings}},
		{"versions", in.versions, []diagnose.Source{ServerVersion}},
		{"akri", in.akri, []diagnose.Source{AkriPods, Webhooks}},
		{"configurations", in.configurations, nil},
	} {
		var found results
		if i := slices.IndexFunc(check.needs, func(source diagnose.Source) bool { return !in.Has(source) }); i >= 0 {
			found.add(Unknown, "", "Could not read %s (%s).", check.needs[i], in.Gaps[check.needs[i]].Cause)
		} else {
			found = check.run()
		}
		for _, result := range found {
			result.Check = check.name
			if result.nodes != nil {
				result.Message = fmt.Sprintf("On %s: %s.", diagnose.Some(result.nodes), strings.TrimSuffix(result.Message, "."))
			}
			all = append(all, result)
		}
	}
	return all
}

func (in *Install) configurations() (found results) {
	gap, partial := in.Gaps[diagnose.Configurations]
	if partial && gap.Namespace == "" {
		found.add(Unknown, "", "Could not read %s (%s).", diagnose.Configurations, gap.Cause)
		return found
	}
	var failing []string
	var first api.Key
	for i := range in.Configurations {
		if key := in.Configurations[i].Key(); in.Configuration(key, 0).State == diagnose.Failed {
			failing, first = append(failing, key.String()), cmp.Or(first, key)
		}
	}
	if failing != nil {
		found.add(Warning, fmt.Sprintf("Run kubectl petiole why configuration/%s -n %s.", first.Name, first.Namespace),
			"A fault in %d of %d: %s.", len(failing), len(in.Configurations), diagnose.Some(failing))
	}
	checked := text.Count(len(in.Configurations), "Configuration")
	if gap.Namespace != "" {
		checked += " of namespace " + gap.Namespace + ", the only one that could be read"
	}
	return found.orOK("No fault in %s.", checked)
}
